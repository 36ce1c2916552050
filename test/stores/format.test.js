// format-1.json holds what version 0.1.0 wrote, from START to 10 s later. Never regenerate it.
import { readFileSync } from 'node:fs'
import { createLimiter, createThrottle, redisStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { build, limited, perMinute } from '../helpers/app.js'
import { fakeClock, onOurClock, realRedis } from '../helpers/stores.js'

const { client } = await realRedis(t)
const stored = JSON.parse(readFileSync(new URL('format-1.json', import.meta.url), 'utf8'))
for (const [key, value] of Object.entries(stored)) await client.set(key, Buffer.from(value, 'base64'), 'EX', 600)
const clocked = await onOurClock(client)
const store = redisStore(clocked)
const test = (name, body) => t.test(name, (t) => fakeClock(t).jump(10_000) && body(t))

await test('format 1: every algorithm', async (t) => {
  for (const [options, expected] of [
    [
      { name: 'a:b', timeWindow: '1m' },
      { remaining: 5, resetMs: 50_000, retryAfterMs: 50_000 }
    ],
    [
      { name: 's', algorithm: 'sliding-window', timeWindow: '1m' },
      { remaining: 5, resetMs: 60_000, retryAfterMs: 50_000 }
    ],
    [
      { name: 't', algorithm: 'token-bucket', timeWindow: '1m', refill: 7 },
      { remaining: 6, resetMs: 32_858, retryAfterMs: 7143 }
    ],
    [
      { name: 'c', algorithm: 'concurrency' },
      { remaining: 5, reason: 'limit' }
    ]
  ]) {
    t.has(await createLimiter({ max: 10, store, ...options }).acquire('key', { cost: 7 }), expected, options.name)
  }
})

await test('format 1: a block, and counted outcomes', async (t) => {
  const limiter = createLimiter({ name: 'a:b', ...perMinute(10), store })
  t.has(await limiter.acquire('blocked'), { reason: 'blocked', retryAfterMs: 3_600_000 })
  const app = await build(t, { store, policies: { login: perMinute(2, { count: 'failed', block: '1h' }) } })
  await app.get('/', limited('login'), async (_request, reply) => reply.code(401).send()).inject('/')
  await clocked.idle()
  t.has((await app.inject('/')).headers, { 'retry-after': '3600' })
})

await test("format 1: a throttle's calls and pauses", async (t) => {
  const throttle = createThrottle({ name: 'p', store, limits: [perMinute(1)] })
  await t.rejects(throttle.schedule(t.fail, { maxWait: 0 }), { retryAfterMs: 60_001 })
  await t.rejects(throttle.schedule(t.fail, { maxWait: 0, key: 'paused' }), { retryAfterMs: 3_600_000 })
})
