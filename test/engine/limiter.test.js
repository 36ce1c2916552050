import { createLimiter } from 'fastify-rate-policies/core'
import t from 'tap'
import { fakeClock, onEveryStore, times } from '../helpers/stores.js'

const test = await onEveryStore(t)
const make = (store, options) => createLimiter({ name: 'test', store, ...options })
const passes = async (limiter, count) =>
  (await Promise.all(times(count, () => limiter.acquire('key')))).filter((lease) => lease.allowed).length

await test('a lease reports, and a refusal is a value', async (t, { store, advance }) => {
  const limiter = make(store, { max: 2, timeWindow: '1m' })
  const base = { policy: 'test', key: '7', max: 2, used: 2, retryAfterMs: undefined, reason: undefined }
  t.strictSame(
    { ...(await limiter.acquire(7, { cost: '2' })) },
    { ...base, allowed: true, remaining: 0, resetMs: 60_000 }
  )
  await advance(45_500)
  t.has(await limiter.acquire('7'), { allowed: false, reason: 'limit', retryAfterMs: 14_500 })
  t.has(await limiter.acquire('8', { cost: 3 }), { reason: 'too-costly', retryAfterMs: undefined })
  t.has(await limiter.peek('8'), { allowed: true, remaining: 2 })
  t.same(limiter.stats(), { allowed: 1, refused: 2, shadowRefused: 0, queued: 0, active: 0 })
})

await test('sliding 10 per 10 s lets no burst straddle the edge', async (t, { store, advance }) => {
  const limiter = make(store, { algorithm: 'sliding-window', max: 10, timeWindow: '10s' })
  await passes(limiter, 1)
  await advance(9900)
  t.equal(await passes(limiter, 9), 9)
  await advance(200)
  t.equal(await passes(limiter, 10), 1)
})

await test('a bucket keeps its fractions', async (t, { store, advance }) => {
  const limiter = make(store, { algorithm: 'token-bucket', max: 3, refill: 1, timeWindow: '1s' })
  await passes(limiter, 3)
  let passed = 0
  for (let elapsed = 300; elapsed <= 10_200; elapsed += 300) {
    await advance(300)
    passed += await passes(limiter, 1)
  }
  t.equal(passed, 10)
})

await test('a bucket is exact past 2^53', async (t, { store, advance }) => {
  const [max, window, elapsed] = [999_999_999_999_999, 31 * 86_400_000, 123_456_789]
  const limiter = make(store, { algorithm: 'token-bucket', max, timeWindow: '31 days' })
  await limiter.acquire('key', { cost: max })
  await advance(elapsed)
  t.equal((await limiter.peek('key')).remaining, Number((BigInt(max) * BigInt(elapsed)) / BigInt(window)))
})

await test('1 per 365 days, with a waiter', async (t, { store, advance }) => {
  const limiter = make(store, { max: 1, timeWindow: '365 days', queue: { limit: 1, maxWait: '2 years' } })
  await limiter.acquire('key')
  const waiter = limiter.acquire('key')
  await advance(1000)
  t.equal(limiter.stats().queued, 1)
  await advance(365 * 86_400_000)
  await advance(1000)
  limiter.update({ max: 1 })
  t.has(await waiter, { allowed: true })
})

for (const algorithm of ['fixed-window', 'sliding-window', 'token-bucket']) {
  await test(`${algorithm}: refund, settle and update`, async (t, { store, advance }) => {
    const limiter = make(store, { algorithm, max: 2, timeWindow: '1s' })
    const late = [await limiter.acquire('key'), await limiter.acquire('key')]
    await advance(1000)
    t.equal(await passes(limiter, 1), 1)
    for (const lease of late) await lease.refund()
    t.equal(await passes(limiter, 5), 1, 'a refund never credits a later window')

    limiter.update({ max: 5 })
    t.equal(await passes(limiter, 9), 3, 'a new max applies to what was spent')

    const left = async () => (await limiter.peek('other')).remaining
    await limiter.acquire('other')
    const over = await limiter.acquire('other', { cost: 3 })
    over.settle(1)
    t.equal(await left(), 3, 'settles')
    over.refund()
    over.refund()
    t.equal(await left(), 4, 'refunds once')
    const under = await limiter.acquire('other')
    under.settle(20)
    t.has(await limiter.acquire('other', { cost: 0 }), { allowed: false }, 'in debt')
    await under.refund()
    t.equal(await left(), 4, 'a refund undoes the settled cost')
  })
}

await test('a late refund gives a bucket no more than it would have had', async (t, { store, advance }) => {
  const limiter = make(store, { algorithm: 'token-bucket', max: 5, refill: 1, timeWindow: '1s' })
  const lease = await limiter.acquire('key', { cost: 5 })
  await advance(4000)
  t.equal(await passes(limiter, 9), 4)
  await lease.refund()
  t.equal(await passes(limiter, 9), 1)
})

await test('concurrency permits return once, by release or disposal', async (t, { store }) => {
  const limiter = make(store, { algorithm: 'concurrency', max: 2 })
  const [first, second] = [await limiter.acquire('key'), await limiter.acquire('key')]
  t.has(await limiter.acquire('key'), { allowed: false, retryAfterMs: undefined })
  first.release()
  first.refund()
  first[Symbol.dispose]()
  t.equal(limiter.stats().active, 1)
  t.equal(await passes(limiter, 3), 1)
  second[Symbol.dispose]()
  t.equal(await passes(limiter, 3), 1)
})

await test('block, reset and shadow', async (t, { store, advance }) => {
  const limiter = make(store, { max: 1, timeWindow: '1s', block: '1m' })
  await limiter.acquire('key')
  t.has(await limiter.peek('key'), { reason: 'limit' }, 'a peek starts no block')
  t.has(await limiter.acquire('key'), { reason: 'blocked', retryAfterMs: 60_000 })
  await advance(59_000)
  t.has(await limiter.acquire('key'), { reason: 'blocked', retryAfterMs: 1000 }, 'knocking does not extend it')
  await limiter.reset('key')
  t.equal(await passes(limiter, 1), 1)
  await limiter.block('other', '5s')
  t.has(await limiter.acquire('other'), { reason: 'blocked', retryAfterMs: 5000 })

  const shadow = make(store, { name: 'shadow', max: 1, timeWindow: '1s', shadow: true, queue: { limit: 5 } })
  t.equal(await passes(shadow, 3), 3)
  t.has(shadow.stats(), { allowed: 3, refused: 0, shadowRefused: 2 })
})

await test('long keys, and keys that look like their digests, stay apart', async (t, { store }) => {
  const limiter = make(store, { max: 1, timeWindow: '1m' })
  const { readKey } = await import('../../dist/lib/options/key.js')
  const long = 'x'.repeat(100_000)
  const keys = [`${long}a`, `${long}b`, readKey(`${long}a`), `${long}\ud800`, `${long}\ud801`]
  for (const expected of [true, false]) {
    for (const key of keys) t.equal((await limiter.acquire(key)).allowed, expected)
  }
})

await test('bad input gets a coded error and harms no counter', async (t, { store }) => {
  const limiter = make(store, { max: 2, timeWindow: '1m' })
  for (const cost of [Number.NaN, -1, 1.5, 'two', null, Infinity]) {
    await t.rejects(limiter.acquire('key', { cost }), { code: 'FST_RATE_INVALID_AMOUNT' })
  }
  for (const key of [undefined, null, {}, Number.NaN, true])
    await t.rejects(limiter.acquire(key), { code: 'FST_RATE_INVALID_KEY' })
  for (const options of [2, { cots: 1 }, { maxWait: 'soon' }, { signal: {} }]) {
    await t.rejects(limiter.acquire('key', options), { code: 'FST_RATE_INVALID_OPTION' })
  }
  for (const changes of [{ max: -1 }, { refill: 1 }, { algorithm: 'concurrency' }]) {
    t.throws(() => limiter.update(changes), { code: 'FST_RATE_INVALID_OPTION' })
  }
  const lease = await limiter.acquire('key')
  t.throws(() => lease.settle(-1), { code: 'FST_RATE_INVALID_AMOUNT' })
  t.throws(() => lease.settle({ other: 1 }), { code: 'FST_RATE_UNKNOWN_NAME' })
  t.equal(await passes(limiter, 3), 1)
  await limiter.close()
  await t.rejects(limiter.acquire('key'), { code: 'FST_RATE_CLOSED' })
})

await test("a call's own max holds when it is refunded or settled", async (t, { store, advance }) => {
  const limiter = make(store, { algorithm: 'token-bucket', max: 1000, timeWindow: '10s' })
  for (const [key, change, remaining] of [
    ['refunded', (lease) => lease.refund(), 2],
    ['settled', (lease) => lease.settle(2), 0]
  ]) {
    await limiter.acquire(key, { max: 10, cost: 8 })
    const lease = await limiter.acquire(key, { max: 10 })
    await advance(100)
    await change(lease)
    t.has(await limiter.peek(key, { max: 10 }), { remaining }, key)
  }
})

await test('acquireSync and names', async (t, { store, kind }) => {
  const limiter = make(store, { max: 2, timeWindow: '1m' })
  const unnamed = () => createLimiter({ max: 1, timeWindow: '1m', store })
  if (kind !== 'memory') {
    t.throws(() => limiter.acquireSync('key'), { code: 'FST_RATE_NOT_SYNCHRONOUS' })
    t.throws(unnamed, { code: 'FST_RATE_INVALID_OPTION', message: /name is required/ })
  } else {
    t.same(
      [2, 1].map((cost) => limiter.acquireSync('key', cost).allowed),
      [true, false]
    )
    t.same(
      [unnamed(), unnamed()].map((each) => each.acquireSync('key').allowed),
      [true, true]
    )
  }
})

t.test('the wall clock moves calendar windows only', async (t) => {
  const clock = fakeClock(t)
  const [plain, calendar] = ['30m', { calendar: 'hour' }].map((timeWindow) => createLimiter({ max: 1, timeWindow }))
  for (const limiter of [plain, calendar]) limiter.acquireSync('key')
  clock.setSystemTime(Date.now() + 3_600_000)
  t.has(plain.acquireSync('key'), { retryAfterMs: 1_800_000 })
  t.has(calendar.acquireSync('key'), { allowed: true })
  clock.setSystemTime(Date.now() - 7_200_000)
  t.has(plain.acquireSync('key'), { retryAfterMs: 1_800_000 })
})
