import { createLimiter, redisStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { as, build, limited, ok, perMinute, responses, signIn, statuses } from '../helpers/app.js'
import { onEveryStore, realRedis, START, times, until } from '../helpers/stores.js'

const test = await onEveryStore(t)
const DAY = 86_400_000
const make = (store, options) => createLimiter({ name: 'test', store, ...options })
const withUsers = async (t, options) => (await build(t, options)).addHook('onRequest', signIn)
const retryAfter = async (app, requests) =>
  (await responses(app, requests)).map(({ headers }) => headers['retry-after'])

await test('each customer is refused until its own billing day', async (t, { store, clock }) => {
  clock.setSystemTime(Date.parse('2100-03-04'))
  const timeWindow = async (request) => ({ calendar: 'month', anchor: `2027-01-${request.user.id}` })
  const app = (await withUsers(t, { store, global: { max: 1, timeWindow } })).get('/', ok)
  t.same(
    await retryAfter(
      app,
      ['06', '06', '20', '20'].map((id) => as(id))
    ),
    [undefined, '172800', undefined, '1382400']
  )
})

for (const algorithm of ['fixed-window', 'sliding-window', 'token-bucket']) {
  await test(`${algorithm}: each customer has its own window`, async (t, { store }) => {
    const app = await withUsers(t, { store, global: { algorithm, max: 1, timeWindow: (request) => request.user.id } })
    t.same(
      await retryAfter(
        app.get('/', ok),
        ['10s', '10s', '1m', '1m'].map((id) => as(id))
      ),
      [undefined, '10', undefined, '60']
    )
  })

  await test(`${algorithm}: a peek with a shorter window changes nothing`, async (t, { store, clock }) => {
    const limiter = make(store, { algorithm, max: 100, timeWindow: '30d' })
    await limiter.acquire('key', { cost: 100 })
    await limiter.peek('key', { timeWindow: 200 })
    clock.jump(1000)
    await limiter.peek('key', { timeWindow: 200 })
    t.has(await limiter.peek('key'), { used: 100, allowed: false })
  })

  await test(`${algorithm}: settle follows a stream as it grows, and a refund undoes it all`, async (t, { store }) => {
    const limiter = make(store, { algorithm, max: 1000, timeWindow: '1h' })
    const lease = await limiter.acquire('key', { cost: 100 })
    const seen = []
    for (const step of [
      () => lease.settle(200),
      () => lease.settle(5000),
      () => lease.settle(150),
      () => lease.refund()
    ]) {
      await step()
      seen.push((await limiter.peek('key')).used)
    }
    t.same(seen, [200, 5000, 150, 0])
  })
}

await test('each customer has its own refill', async (t, { store }) => {
  const global = { algorithm: 'token-bucket', max: 1, timeWindow: '1m', refill: (request) => request.user.id }
  const app = (await withUsers(t, { store, global })).get('/', ok)
  t.same(
    await retryAfter(
      app,
      ['2', '2', '6', '6'].map((id) => as(id))
    ),
    [undefined, '30', undefined, '10']
  )
})

async function limiterWithWindowFunction(t, store) {
  const app = await build(t, { store, policies: { plan: { max: 1, timeWindow: () => '1m' } } })
  return { limiter: app.rateLimits.limiter('plan'), key: { user: 'a' }, daily: { timeWindow: { calendar: 'day' } } }
}

await test("where the window is a function, a limiter's call must pass its own", async (t, { store }) => {
  const { limiter, key, daily } = await limiterWithWindowFunction(t, store)
  await t.rejects(limiter.acquire(key), { code: 'FST_RATE_INVALID_OPTION', message: /pass \{ timeWindow \}/ })
  await limiter.acquire(key, daily)
  t.has(await limiter.peek(key, daily), { used: 1, retryAfterMs: DAY - (START % DAY) })
})

await test('where the window is a function, a credit needs no window', async (t, { store }) => {
  const { limiter, key, daily } = await limiterWithWindowFunction(t, store)
  await limiter.acquire(key, daily)
  await limiter.credit(key, 1)
  t.has(await limiter.peek(key, daily), { used: 0 })
})

t.test('a window function that gives no window is a coded error', async (t) => {
  for (const value of [undefined, 'soon', 0, { calendar: 'month', timeZone: 'Mars' }]) {
    const app = await build(t, { global: { max: 1, timeWindow: () => value } })
    t.has((await app.get('/', ok).inject('/')).json(), { statusCode: 500, code: 'FST_RATE_INVALID_OPTION' })
  }
})

await test("a lease's key goes back into the limiter's methods, however long it was", async (t, { store }) => {
  const limiter = make(store, perMinute(1))
  for (const key of ['short', '#tag', 'x'.repeat(500)]) {
    await limiter.reset((await limiter.acquire(key)).key)
    t.has(await limiter.peek(key), { used: 0 })
  }
})

await test("rateLimitUsage shows the route's policies by their own functions, and spends nothing", async (t, {
  store
}) => {
  const policies = {
    daily: { max: (request) => request.user.id.length, timeWindow: { calendar: 'day' } },
    skipped: perMinute(1, { skip: () => true }),
    trial: perMinute(1, { shadow: true })
  }
  const app = await withUsers(t, { store, policies })
  app.get(
    '/',
    limited(Object.keys(policies)),
    async (request) => (await request.rateLimitUsage()) && request.rateLimitUsage()
  )
  const resetAt = new Date(START - (START % DAY) + DAY).toJSON()
  t.strictSame((await app.inject(as('abc', { url: '/' }))).json(), [
    { policy: 'daily', max: 3, used: 1, remaining: 2, resetAt }
  ])
})

await test('rateLimitUsage shows a block, and no reset where nothing is used', async (t, { store }) => {
  const app = await withUsers(t, { store, policies: { api: perMinute(5) } })
  await app.get('/', (request) => request.rateLimitUsage(['api'])).ready()
  await app.rateLimits.limiter('api').block({ user: 'a' }, '1 day')
  const blockedUntil = new Date(START + DAY).toJSON()
  t.strictSame((await app.inject(as('a', { url: '/' }))).json(), [
    { policy: 'api', max: 5, used: 0, remaining: 0, blockedUntil }
  ])
})

async function withOutage(t, options) {
  const { server, client } = await realRedis(t)
  const store = redisStore(client)
  let outages = 0
  store.watch(({ state }) => state === 'up' && outages++)
  const limiter = make(store, { max: 100, timeWindow: { calendar: 'month' }, ...options })
  await limiter.acquire('key', { cost: 10 })
  const during = async (action) => {
    const before = outages
    server.freeze()
    const result = await action()
    server.thaw()
    await until(() => outages > before)
    return result
  }
  return { limiter, during, used: async () => (await limiter.peek('key')).used }
}

for (const onStoreError of ['local', 'allow']) {
  await t.test(`what a calendar quota served in an outage is added once (${onStoreError})`, async (t) => {
    const { limiter, during, used } = await withOutage(t, { onStoreError })
    // The first of these reach Redis too, and run late.
    await during(() => Promise.all(times(20, () => limiter.acquire('key'))))
    t.equal(await used(), 30)
    await during(() => limiter.acquire('key'))
    t.equal(await used(), 31)
  })
}

for (const onStoreError of ['local', 'allow']) {
  await t.test(`refunds and settlements in an outage count too, then or later (${onStoreError})`, async (t) => {
    const { limiter, during, used } = await withOutage(t, { onStoreError })
    const late = await during(async () => {
      await (await limiter.acquire('key', { cost: 5 })).refund()
      await (await limiter.acquire('key')).settle(7)
      return limiter.acquire('key', { cost: 3 })
    })
    t.equal(await used(), 20)
    await late.refund()
    t.equal(await used(), 17)
  })
}

for (const onStoreError of ['local', 'allow', 'deny']) {
  await t.test(`what was settled upwards in an outage can be taken back (${onStoreError})`, async (t) => {
    const { limiter, during, used } = await withOutage(t, { onStoreError })
    const lease = await limiter.acquire('key')
    await during(async () => {
      await lease.settle(50)
      await lease.settle(20)
    })
    t.equal(await used(), 30)
    await lease.refund()
    t.equal(await used(), 10)
  })
}

await test('a refusal names its policy', async (t, { store }) => {
  const app = await build(t, { store, policies: { a: perMinute(1), '"b"': perMinute(1) } })
  app.get('/a', limited('a'), ok).get('/b', limited('"b"'), ok)
  await statuses(app, ['/a', '/b'])
  t.same(
    (await responses(app, ['/a', '/b'])).map((response) => response.json().policy),
    ['a', '"b"']
  )
})
