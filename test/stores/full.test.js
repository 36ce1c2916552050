// A memory store at maxKeys.
import assert from 'node:assert/strict'
import fc from 'fast-check'
import { createLimiter, memoryStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { build, ok, perMinute, statuses } from '../helpers/app.js'
import { fakeClock, times } from '../helpers/stores.js'

const ALGORITHMS = ['fixed-window', 'sliding-window', 'token-bucket']
const perHour = (max, store, more) => createLimiter({ max, timeWindow: '1h', store, ...more })
const passes = (limiter, keys) => keys.filter((key) => limiter.acquireSync(key).allowed).length
const inTurn = (count) => times(2 * count, (index) => (index % 2 ? 'a' : 'b'))

let strangers = 0
const flood = (limiter, count, callsEach = 1) =>
  passes(limiter, times(count, () => Array(callsEach).fill(`stranger ${strangers++}`)).flat())

function smallStore(t, maxKeys = 1000) {
  fakeClock(t)
  return memoryStore({ maxKeys })
}

for (const algorithm of ALGORITHMS) {
  t.test(`${algorithm}: after a flood under another policy, two callers in turn get max each`, async (t) => {
    const store = smallStore(t)
    flood(perHour(5, store), 5000)
    t.equal(passes(perHour(200, store, { algorithm }), inTurn(2000)), 400)
  })

  t.test(`${algorithm}: after a flood under their own policy, two callers in turn get max each`, async (t) => {
    const limiter = perHour(5, smallStore(t), { algorithm })
    flood(limiter, 5000)
    t.equal(passes(limiter, inTurn(5000)), 10)
  })

  t.test(`${algorithm}: a caller who was refused outlives a flood`, async (t) => {
    const limiter = perHour(2, smallStore(t), { algorithm })
    passes(limiter, inTurn(3))
    flood(limiter, 10_000)
    t.equal(passes(limiter, inTurn(1)), 0)
  })
}

t.test("a flood under one policy costs another policy's idle tenant nothing", async (t) => {
  const store = smallStore(t)
  const monthly = createLimiter({ max: 100_000, timeWindow: { calendar: 'month' }, store })
  monthly.acquireSync('tenant', 15_000)
  flood(perHour(5, store), 10_000)
  t.has(await monthly.peek('tenant'), { remaining: 85_000 })
})

t.test("a flood of addresses costs the same policy's users nothing", async (t) => {
  const app = await build(t, { store: memoryStore({ maxKeys: 100 }), policies: { api: perMinute(9) } })
  const limiter = app.rateLimits.limiter('api')
  limiter.acquireSync({ user: 'idle' }, 4)
  for (let n = 0; n < 1000; n++) limiter.acquireSync({ ip: `10.0.${n >> 8}.${n & 255}` })
  t.has(await limiter.peek({ user: 'idle' }), { remaining: 5 })
})

t.test("a flood of refused callers costs another policy's tenants nothing", async (t) => {
  const store = smallStore(t, 10_000)
  const [daily, tenants] = [perHour(2, store), times(4000, String)]
  passes(daily, tenants)
  flood(perHour(1, store), 30_000, 2)
  t.equal(passes(daily, [...tenants, ...tenants]), 4000)
})

t.test('a newcomer is never refused because the store is full', async (t) => {
  const store = smallStore(t)
  const limiter = perHour(1, store)
  flood(limiter, 5000, 2)
  t.equal(flood(limiter, 1000), 1000)
  t.ok(store.stats().keys <= 1000)
})

t.test('refused callers do not crowd out the rest', async (t) => {
  const limiter = perHour(3, smallStore(t))
  flood(limiter, 5000, 4)
  const others = times(100, String)
  t.equal(passes(limiter, times(9, () => others).flat()), 300)
})

t.test('a block outlives a flood', async (t) => {
  const limiter = perHour(2, smallStore(t))
  await limiter.block('blocked', '1h')
  flood(limiter, 10_000)
  t.has(limiter.acquireSync('blocked'), { reason: 'blocked' })
})

t.test('holders are kept, even past maxKeys', async (t) => {
  const slots = createLimiter({ algorithm: 'concurrency', max: 1, store: smallStore(t, 10) })
  const holders = times(50, String)
  t.same([passes(slots, holders), passes(slots, holders)], [50, 0])
})

t.test('a store that is full of holders still limits other callers', async (t) => {
  const store = smallStore(t, 10)
  flood(createLimiter({ algorithm: 'concurrency', max: 1, store }), 50, 2)
  t.equal(passes(perHour(5, store), inTurn(50)), 10)
})

t.test('a key with waiters outlives a flood of refused callers', async (t) => {
  const limiter = perHour(1, smallStore(t), { queue: { limit: 1, maxWait: '2h' } })
  limiter.acquireSync('key')
  const waiter = limiter.acquire('key')
  flood(limiter, 10_000, 2)
  limiter.update({ max: 1 })
  t.equal(limiter.stats().queued, 1)
  await limiter.close()
  t.has(await waiter, { reason: 'closed' })
})

t.test('the idlest go first, though the store was full long before the flood', async (t) => {
  const limiter = perHour(9, smallStore(t))
  const callers = times(1000, String)
  passes(limiter, [...callers, ...callers.slice(0, 500)])
  flood(limiter, 300)
  t.equal(
    passes(
      limiter,
      callers.slice(0, 500).flatMap((key) => Array(9).fill(key))
    ),
    500 * 7
  )
})

t.test('expired keys go before live ones', async (t) => {
  let now = 0
  const store = memoryStore({ maxKeys: 1000, clock: () => now })
  const [brief, long] = ['1s', '1h'].map((timeWindow) => createLimiter({ max: 1, timeWindow, store }))
  flood(brief, 300)
  flood(long, 700)
  now += 1000
  flood(long, 300)
  t.same(store.stats(), { keys: 1000, evicted: 0 })
})

t.test('one limit of a request is not evicted for another', async (t) => {
  const global = [perMinute(50, { partitionBy: 'ip' }), perMinute(2, { partitionBy: (request) => request.id })]
  const app = await build(t, { store: memoryStore({ maxKeys: 3 }), global })
  t.equal((await statuses(app.get('/', ok), 60)).filter((status) => status === 200).length, 50)
})

t.test('with random floods, a caller in use gets exactly max', async (t) => {
  fakeClock(t)
  const burst = fc.record({ policy: fc.nat(2), share: fc.nat(100), callsEach: fc.integer({ min: 1, max: 4 }) })
  const property = fc.property(
    fc.integer({ min: 64, max: 400 }),
    fc.constantFrom(...ALGORITHMS),
    fc.integer({ min: 1, max: 30 }),
    fc.array(burst, { minLength: 60, maxLength: 120 }),
    (maxKeys, algorithm, max, bursts) => {
      const store = memoryStore({ maxKeys })
      const limiters = [perHour(max, store, { algorithm }), perHour(1, store), perHour(3, store)]
      for (const limiter of limiters) flood(limiter, maxKeys, 2)
      let passed = 0
      // Between two of its calls come new keys for up to a fortieth of the store.
      for (const { policy, share, callsEach } of bursts) {
        passed += passes(limiters[0], ['caller'])
        flood(limiters[policy], Math.floor((maxKeys * share) / 4000), callsEach)
        assert.ok(store.stats().keys <= maxKeys)
      }
      assert.equal(passed, max)
    }
  )
  t.doesNotThrow(() => fc.assert(property, { seed: 5, numRuns: Number(process.env.RUNS ?? 200) }))
})
