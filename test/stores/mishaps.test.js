// Clocks, backends and servers that misbehave must cost a call at most, and never the process.
import { createLimiter, decide, memoryStore, redisStore, remoteStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { fakeClock, realRedis } from '../helpers/stores.js'

const LIMIT = { name: 'test', max: 5, timeWindow: '1s' }

/** A backend that works, and the operations that it has run. */
function workingBackend() {
  const states = new Map()
  const operations = []
  const run = async (batch) => {
    operations.push(...batch)
    return decide(states, batch, Date.now())
  }
  return { run, operations }
}

await t.test('a server older than Redis 6.2 is a coded error', async (t) => {
  const { client } = await realRedis(t)
  // Such a server does not know the PXAT option of SET.
  const older = Object.create(client, {
    evalBuffer: { value: (script, ...rest) => client.evalBuffer(script.replaceAll('PXAT', 'UNKNOWN'), ...rest) }
  })
  const limiter = createLimiter({ ...LIMIT, store: redisStore(older, { timeout: '10s' }) })
  await t.rejects(limiter.acquire('key'), { code: 'FST_RATE_STORE_MISCONFIGURED', message: /6\.2 or later/ })
})

await t.test('a clock that fails does not throw from the sweeper, which goes on afterwards', async (t) => {
  const timers = fakeClock(t)
  let now = 0
  const store = memoryStore({ clock: () => now })
  const limiter = createLimiter({ ...LIMIT, store })
  limiter.acquireSync('key')
  now = Number.NaN
  t.doesNotThrow(() => timers.tick(1000))
  now = 5000
  timers.tick(1000)
  t.equal(store.stats().keys, 0)
})

await t.test('a probe that is never answered does not make the outage last for ever', async (t) => {
  const timers = fakeClock(t)
  const backend = workingBackend()
  let isLost = true
  const store = remoteStore({ run: (batch) => (isLost ? new Promise(() => {}) : backend.run(batch)) })
  const states = []
  store.watch(({ state }) => states.push(state))
  createLimiter({ ...LIMIT, store }).acquire('key')
  await timers.tickAsync(2000)
  isLost = false
  await timers.tickAsync(15_000)
  t.same(states, ['down', 'up'])
})

await t.test('a backend that leaves a hole for a result is a coded error', async (t) => {
  const store = remoteStore({ run: async (batch) => batch.map(() => [undefined]) })
  await t.rejects(createLimiter({ ...LIMIT, store }).acquire('key'), { code: 'FST_RATE_STORE_MISCONFIGURED' })
})

await t.test('a backend that throws at once lets the app start, as one that rejects does', async (t) => {
  const run = () => {
    throw new Error('connection refused')
  }
  await t.resolves(remoteStore({ run }).check())
})

await t.test('a reset while a take is on its way leaves nothing to renew after the releases', async (t) => {
  const timers = fakeClock(t)
  const { run, operations } = workingBackend()
  const limiter = createLimiter({ name: 'test', algorithm: 'concurrency', max: 5, store: remoteStore({ run }) })
  const earlier = await limiter.acquire('key', { cost: 2 })
  const [later] = await Promise.all([limiter.acquire('key'), limiter.reset('key')])
  await earlier.release()
  await later.release()
  await timers.tickAsync(60_000)
  t.equal(operations.filter(({ kind }) => kind === 'renew').length, 0)
})
