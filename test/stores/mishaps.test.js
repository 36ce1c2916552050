// Clocks, backends and servers that misbehave must cost a call at most, and never the process.
import { createLimiter, memoryStore, redisStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { fakeClock, realRedis } from '../helpers/stores.js'

const LIMIT = { name: 'test', max: 5, timeWindow: '1s' }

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
