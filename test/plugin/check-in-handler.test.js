import rateLimitPlugin from 'fastify-rate-policies'
import t from 'tap'
import { as, bareApp, build, limited, ok, perMinute, responses, signIn, statuses } from '../helpers/app.js'
import { onBothStoresInRealTime } from '../helpers/real-time.js'
import { listen } from '../helpers/sockets.js'
import { gate, onEveryStore, until } from '../helpers/stores.js'

const test = await onEveryStore(t)
const testInRealTime = await onBothStoresInRealTime(t)
const policies = { api: perMinute(2), wide: perMinute(10) }

const checking = (selection) => async (request) => ({
  remaining: (await request.checkRateLimit(selection))?.remaining ?? null
})
const remaining = async (app, name, key = { ip: '127.0.0.1' }) =>
  (await app.rateLimits.limiter(name).peek(key)).remaining

const FORMS = {
  'a name': 'api',
  'an inline policy': perMinute(2),
  'a cost': { policy: 'wide', cost: 5 },
  'a cost function': { policy: 'wide', cost: async () => 5 },
  'an array': ['wide', 'api'],
  'a function': async () => 'api'
}
for (const [form, selection] of Object.entries(FORMS)) {
  await test(`it checks ${form}`, async (t, { store }) => {
    const app = (await build(t, { store, policies })).get('/', checking(selection))
    t.same(await statuses(app, 3), [200, 200, 429])
  })
}

await test('it returns the lease, and sets the headers', async (t, { store }) => {
  const [response] = await responses((await build(t, { store, policies })).get('/', checking('api')), 1)
  t.same([response.json().remaining, response.headers['x-ratelimit-remaining']], [1, '1'])
})

await test("a refusal is a coded error with the policy's status", async (t, { store }) => {
  const app = (await build(t, { store })).get('/', checking(perMinute(1, { statusCode: 402 })))
  const [, refusal] = await responses(app, 2)
  t.same([refusal.statusCode, refusal.json().code, refusal.headers['retry-after']], [402, 'FST_RATE_LIMITED', '60'])
})

const NOTHING = {
  false: [{}, false],
  'a policy that skips': [{}, perMinute(0, { skip: () => true })],
  'a caller on the allow list': [{ allowList: ['127.0.0.1'] }, perMinute(0)]
}
for (const [name, [options, selection]] of Object.entries(NOTHING)) {
  t.test(`it returns null for ${name}`, async (t) => {
    const [response] = await responses((await build(t, options)).get('/', checking(selection)), 1)
    t.same(response.json(), { remaining: null })
  })
}

await test('each call is charged', async (t, { store }) => {
  const app = await build(t, { store, policies })
  app.get('/', async (request) => [await checking('wide')(request), await checking('wide')(request)])
  t.same((await responses(app, 1))[0].json(), [{ remaining: 9 }, { remaining: 8 }])
})

await test("the route's own policy is not charged again", async (t, { store }) => {
  const app = (await build(t, { store, policies })).get('/', limited('wide'), checking('wide'))
  await statuses(app, 1)
  t.equal(await remaining(app, 'wide'), 9)
})

await test("a cost adds to what the route's own policy charged", async (t, { store }) => {
  const app = (await build(t, { store, policies })).get('/', limited('wide'), checking({ policy: 'wide', cost: 3 }))
  await statuses(app, 1)
  t.equal(await remaining(app, 'wide'), 6)
})

await test("a user who signs in inside the handler takes over the route's charge", async (t, { store, advance }) => {
  const app = await build(t, { store, policies, global: 'wide' })
  app.get('/', (request) => signIn(request).then(() => checking('wide')(request)))
  await statuses(app, [as('ann')])
  await advance()
  t.same([await remaining(app, 'wide'), await remaining(app, 'wide', { user: 'ann' })], [10, 9])
})

await test("a refusal that goes out refunds the route's policies", async (t, { store, advance }) => {
  const app = (await build(t, { store, policies, global: 'wide' })).get('/', checking(perMinute(0)))
  t.same(await statuses(app, 1), [429])
  await advance()
  t.equal(await remaining(app, 'wide'), 10)
})

await test("a refusal that the handler catches leaves the route's charge", async (t, { store, advance }) => {
  const app = await build(t, { store, policies, global: 'wide' })
  app.get('/', (request) => request.checkRateLimit(perMinute(0)).catch(ok))
  t.same(await statuses(app, 1), [200])
  await advance()
  t.equal(await remaining(app, 'wide'), 9)
})

await test("a call from a hook does not take the place of the route's later check", async (t, { store }) => {
  const app = await build(t, { store, policies, global: 'wide' })
  app.get('/', { onRequest: async (request) => void (await request.checkRateLimit('wide')) }, ok)
  await statuses(app, 1)
  t.equal(await remaining(app, 'wide'), 8)
})

await test('a concurrency permit is held until the answer', async (t, { store, advance }) => {
  const app = await build(t, { store })
  const [started, work] = [gate(), gate()]
  app.get('/', async (request) => {
    await request.checkRateLimit({ algorithm: 'concurrency', max: 1 })
    started.open()
    return work.opened
  })
  const first = statuses(app, 1)
  await started.opened
  t.same(await statuses(app, 1), [429])
  work.open('ok')
  await first
  await advance()
  t.same(await statuses(app, 1), [200])
})

await test("count: 'failed' follows the handler's status", async (t, { store }) => {
  const app = await build(t, { store })
  app.get('/:status', async (request, reply) => {
    await request.checkRateLimit(perMinute(1, { count: 'failed' }))
    return reply.code(Number(request.params.status)).send()
  })
  t.same(await statuses(app, ['/200', '/200', '/401', '/200']), [200, 200, 401, 429])
})

await testInRealTime('a wait in a queue ends with a coded error when the client leaves', async (t, { store }) => {
  const app = await build(t, { store, policies: { slow: perMinute(1, { queue: { limit: 1, maxWait: '2m' } }) } })
  const failure = gate()
  app.get('/', (request) => request.checkRateLimit('slow').then(ok, failure.open))
  const { send } = await listen(t, app)
  await statuses(app, 1)
  const socket = send('GET / HTTP/1.1\r\nhost: a\r\n\r\n')
  await until(() => app.rateLimits.stats().slow.queued === 1)
  socket.destroy()
  t.equal((await failure.opened).code, 'FST_RATE_CLIENT_LEFT')
})

for (const [selection, code] of [
  [undefined, 'FST_RATE_INVALID_OPTION'],
  ['apy', 'FST_RATE_UNKNOWN_NAME']
]) {
  t.test(`the selection ${selection} is a coded error`, async (t) => {
    const [response] = await responses((await build(t, { policies })).get('/', checking(selection)), 1)
    t.equal(response.json().code, code)
  })
}

t.test("a call from a hook that comes before the plugin's is a coded error", async (t) => {
  const app = bareApp(t).addHook('onRequest', checking('api'))
  await app.register(rateLimitPlugin, { policies })
  t.equal((await app.get('/', ok).inject('/')).json().code, 'FST_RATE_INVALID_SETUP')
})

await test('a user who signs in inside the handler stops counting against the guard', async (t, { store, advance }) => {
  const app = await build(t, { store, policies, global: perMinute(1, { count: 'unauthenticated' }) })
  const work = gate()
  let running = 0
  app.get('/', async (request) => {
    await signIn(request)
    await request.checkRateLimit('wide')
    running++
    return work.opened
  })
  await app.ready()
  const calls = [statuses(app, [as('ann')]), statuses(app, [as('bob')])]
  await advance(4000)
  t.equal(running, 2)
  work.open('ok')
  await Promise.all(calls)
})

t.test('a request that catches 20,000 refusals is still answered', async (t) => {
  const app = await build(t, { policies: { field: perMinute(1) } })
  app.get('/', async (request) => {
    for (let field = 0; field <= 20_000; field++) await request.checkRateLimit('field').catch(() => {})
    return 'ok'
  })
  t.same(await statuses(app, 1), [200])
})
