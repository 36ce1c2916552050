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
  await test(`format 1: what was spent under ${options.algorithm ?? 'fixed-window'} still counts`, async (t) => {
    t.has(await createLimiter({ max: 10, store, ...options }).acquire('key', { cost: 7 }), expected)
  })
}

await test('format 1: a block still holds', async (t) => {
  const limiter = createLimiter({ name: 'a:b', ...perMinute(10), store })
  t.has(await limiter.acquire('blocked'), { reason: 'blocked', retryAfterMs: 3_600_000 })
})

await test('format 1: a failed login still counts towards a block', async (t) => {
  const app = await build(t, { store, policies: { login: perMinute(2, { count: 'failed', block: '1h' }) } })
  await app.get('/', limited('login'), async (_request, reply) => reply.code(401).send()).inject('/')
  await clocked.idle()
  t.has((await app.inject('/')).headers, { 'retry-after': '3600' })
})

const callNow = (t, key) =>
  createThrottle({ name: 'p', store, limits: [perMinute(1)] }).schedule(t.fail, { maxWait: 0, key })

await test("format 1: a throttle's call still counts", async (t) => {
  await t.rejects(callNow(t), { retryAfterMs: 60_001 })
})

await test("format 1: a throttle's pause still holds", async (t) => {
  await t.rejects(callNow(t, 'paused'), { retryAfterMs: 3_600_000 })
})
