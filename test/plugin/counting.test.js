import t from 'tap'
import { build, limited, ok, perMinute, statuses } from '../helpers/app.js'
import { gate, onEveryStore, times, turn } from '../helpers/stores.js'

const test = await onEveryStore(t)
const attempt = (status) => ({ method: 'POST', url: '/', body: { status, account: 'a' } })

async function login(t, store, more) {
  const policy = { max: 5, timeWindow: '15m', count: 'failed', block: '1h', hook: 'preHandler', ...more }
  const app = await build(t, { store })
  const seen = { checked: 0, hold: undefined }
  app.post('/', limited({ ...policy, partitionBy: (request) => request.body.account }), async (request, reply) => {
    seen.checked++
    await seen.hold
    return reply.code(request.body.status).send()
  })
  await app.ready()
  return { app, seen }
}

async function inParallel({ app, seen }, advance, requests) {
  const { open, opened } = gate()
  seen.hold = opened
  const all = Promise.all(requests.map((request) => app.inject(request)))
  for (let turns = 0; turns < 5; turns++) await advance()
  open()
  await all
  await advance()
}

for (const algorithm of ['fixed-window', 'sliding-window', 'token-bucket']) {
  await test(`${algorithm}: of 30 wrong passwords at once, 5 are checked, and the block starts`, async (t, {
    store,
    advance
  }) => {
    const guard = await login(t, store, { algorithm })
    await inParallel(
      guard,
      advance,
      times(30, () => attempt(401))
    )
    t.equal(guard.seen.checked, 5)
    t.has(await guard.app.inject(attempt(200)), { statusCode: 429, headers: { 'retry-after': '3600' } })
    await advance(3_600_000)
    t.same(await statuses(guard.app, [attempt(200)]), [200])
  })

  await test(`${algorithm}: right passwords and our own failures lock nobody out`, async (t, { store, advance }) => {
    const guard = await login(t, store, { algorithm })
    await inParallel(guard, advance, [attempt(401), ...times(30, () => attempt(200))])
    const sequence = [...Array(9).fill(500), ...Array(9).fill(200), 401, 401, 401, 200, 401]
    t.same(await statuses(guard.app, [...sequence, 200].map(attempt)), [...sequence, 429])
  })
}

await test("count: 'succeeded' counts only the answers below 400", async (t, { store }) => {
  const { app } = await login(t, store, { count: 'succeeded', max: 2 })
  t.same(await statuses(app, [400, 500, 200, 302, 200].map(attempt)), [400, 500, 200, 302, 429])
})

await test('a count function chooses the answers that count', async (t, { store }) => {
  const { app } = await login(t, store, { count: (_request, reply) => reply.statusCode === 418, max: 1 })
  t.same(await statuses(app, [400, 418, 200].map(attempt)), [400, 418, 429])
})

t.test('a count function that throws keeps the charge, and is logged', async (t) => {
  const { app } = await login(t, undefined, { count: () => Promise.reject(new Error('own')), max: 1 })
  t.same(await statuses(app, [attempt(200), attempt(200)]), [200, 429])
  await turn()
  t.has(app.logs, [{ code: 'FST_RATE_COUNT_FAILED' }])
})

await test("count: 'failed' sees authentication fail", async (t, { store }) => {
  const app = await build(t, { store, global: perMinute(2, { count: 'failed' }) })
  app.addHook('onRequest', async (_request, reply) => reply.code(401).send()).get('/', ok)
  t.same(await statuses(app, 3), [401, 401, 429])
})

await test("count: 'failed' does not count the refusals of another limit", async (t, { store }) => {
  const app = await build(t, { store, global: perMinute(2, { count: 'failed' }) })
  app.get('/', limited(perMinute(1)), ok).get('/login', (_request, reply) => reply.code(401).send())
  t.same(await statuses(app, 4), [200, 429, 429, 429])
  t.same(await statuses(app, Array(3).fill('/login')), [401, 401, 429])
})

for (const hook of ['onRequest', 'preHandler']) {
  await test(`a waiter in ${hook} holds nothing else, and is charged once`, async (t, { store, advance }) => {
    const policies = { rate: perMinute(4), slot: { algorithm: 'concurrency', max: 1, queue: { limit: 3 }, hook } }
    const app = await build(t, { store, policies })
    const { open, opened } = gate()
    await app.get('/', limited(['rate', 'slot']), () => opened).ready()
    const all = Promise.all(times(4, () => statuses(app, 1)))
    for (let turns = 0; turns < 5; turns++) await advance()
    t.has(await app.rateLimits.limiter('rate').peek({ ip: '127.0.0.1' }), { remaining: 3 })
    open('ok')
    t.same((await all).flat(), [200, 200, 200, 200])
    t.same(await statuses(app, 1), [429])
  })
}

await test('a waiter for one limit does not hold up callers of another', async (t, { store, advance }) => {
  const policies = {
    pool: { algorithm: 'concurrency', max: 1, partitionBy: 'none', queue: { limit: 9 } },
    rate: { max: 2, timeWindow: '10s', queue: { limit: 9 } }
  }
  const app = await build(t, { store, policies, identify: (request) => request.query.user[0] })
  const { open, opened } = gate()
  const order = []
  app.get('/', limited(['pool', 'rate']), async (request) => order.push(request.query.user) && opened)
  await app.ready()
  const all = Promise.all(['a1', 'a2', 'a3', 'a4', 'b1'].map((user) => app.inject(`/?user=${user}`)))
  for (let turns = 0; turns < 5; turns++) await advance()
  open('ok')
  for (let turns = 0; turns < 9; turns++) await advance()
  t.same(order, ['a1', 'a2', 'b1'])
  await advance(10_000)
  await all
  t.same(order, ['a1', 'a2', 'b1', 'a3', 'a4'])
})
