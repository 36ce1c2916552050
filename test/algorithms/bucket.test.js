// A bucket must never hand out more than it has, whatever is refunded or updated.
import assert from 'node:assert/strict'
import fc from 'fast-check'
import { createLimiter, memoryStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(t)
const bucket = (store, options) => createLimiter({ name: 'test', algorithm: 'token-bucket', store, ...options })

await test('a shorter window does not turn a fraction of a token into many', async (t, { store, clock }) => {
  const limiter = bucket(store, { max: 100, refill: 1, timeWindow: '1h' })
  await limiter.acquire('key', { cost: 99 })
  clock.jump(1_800_000)
  await limiter.acquire('key')
  limiter.update({ timeWindow: 1000 })
  clock.tick(1)
  t.has(await limiter.peek('key'), { remaining: 0, retryAfterMs: 499 })
})

await test('a longer window keeps the fraction of a token, however often it is read', async (t, { store, clock }) => {
  const limiter = bucket(store, { max: 2, refill: 1, timeWindow: '1s' })
  await limiter.acquire('key')
  clock.tick(500)
  await limiter.acquire('key')
  limiter.update({ timeWindow: '1m' })
  t.has(await limiter.peek('key'), { retryAfterMs: 30_000 })
  t.has(await limiter.peek('key'), { retryAfterMs: 30_000 })
})

await test('a refund of a token that is nearly back gives only the rest of it', async (t, { store, clock }) => {
  const limiter = bucket(store, { max: 2, refill: 1, timeWindow: '1m' })
  const first = await limiter.acquire('key')
  clock.tick(59_999)
  await limiter.acquire('key')
  await first.refund()
  t.has(await limiter.acquire('key'), { allowed: true })
  clock.tick(1)
  t.has(await limiter.acquire('key'), { allowed: false, retryAfterMs: 59_999 })
})

await test('a late refund in a bucket that stayed low comes back whole', async (t, { store, clock }) => {
  const limiter = bucket(store, { max: 1000, refill: 10, timeWindow: '1s' })
  await limiter.acquire('key', { cost: 900 })
  const lease = await limiter.acquire('key', { cost: 20 })
  clock.tick(5000)
  await lease.refund()
  t.has(await limiter.peek('key'), { remaining: 150 })
})

await test('a refund outlasts any number of updates', async (t, { store }) => {
  const limiter = bucket(store, { max: 100, timeWindow: '1h' })
  const lease = await limiter.acquire('key', { cost: 50 })
  for (let update = 0; update < 200; update++) limiter.update({ max: 100 - (update % 2) })
  await lease.settle(1)
  t.has(await limiter.peek('key'), { remaining: 98 })
})

await test('refunds made at once come back whole, in any order', async (t, { store }) => {
  const limiter = bucket(store, { max: 4, refill: 1, timeWindow: '1m' })
  const leases = await Promise.all([1, 1, 1, 1].map(() => limiter.acquire('key')))
  for (const index of [2, 0, 3, 1]) await leases[index].refund()
  t.has(await limiter.peek('key'), { remaining: 4 })
})

t.test('with refunds and updates, no span holds more than the bucket allows', async (t) => {
  const WINDOWS = [500, 1000, 4000]
  const step = fc.record({
    waitMs: fc.oneof(fc.constant(0), fc.constantFrom(1, 499, 999), fc.nat(1500)),
    kind: fc.constantFrom('take', 'take', 'take', 'take', 'refund', 'refund', 'settle', 'update'),
    n: fc.nat(999)
  })
  const property = fc.property(
    fc.integer({ min: 1, max: 6 }),
    fc.array(step, { minLength: 30, maxLength: 60 }),
    (max, steps) => {
      let now = 1e6
      const limiter = bucket(memoryStore({ clock: () => now }), { max, refill: 1, timeWindow: 1000 })
      // `earned` is what the bucket has been refilled by so far, in 4,000ths of a token.
      let [earned, rate] = [0, 4]
      const takes = []
      for (const { waitMs, kind, n } of steps) {
        now += waitMs
        earned += waitMs * rate
        const past = takes[n % takes.length]
        if (kind === 'take') {
          const cost = 1 + (n % 2)
          const lease = limiter.acquireSync('key', cost)
          if (lease.allowed) takes.push({ lease, cost, earned })
        } else if (kind === 'update') {
          const [timeWindow, refill] = [WINDOWS[n % 3], 1 + (n % 2)]
          limiter.acquireSync('key', 0)
          limiter.update({ timeWindow, refill })
          limiter.acquireSync('key', 0)
          rate = (4000 * refill) / timeWindow
        } else if (past !== undefined) {
          past.cost = kind === 'settle' ? Math.min(1, past.cost) : 0
          past.lease.settle(past.cost)
        }
      }
      for (const [start, first] of takes.entries()) {
        let kept = 0
        for (const last of takes.slice(start)) {
          kept += last.cost
          assert.ok(4000 * (kept - max) <= last.earned - first.earned)
        }
      }
    }
  )
  t.doesNotThrow(() => fc.assert(property, { seed: 9, numRuns: Number(process.env.RUNS ?? 3000) }))
})
