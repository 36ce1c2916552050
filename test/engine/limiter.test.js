import { createLimiter } from 'fastify-rate-policies/core'
import t from 'tap'
import { readKey } from '../../dist/lib/options/key.js'
import { fakeClock, onEveryStore, times } from '../helpers/stores.js'

const test = await onEveryStore(t)
const make = (store, options) => createLimiter({ name: 'test', store, ...options })
const passes = async (limiter, count) =>
  (await Promise.all(times(count, () => limiter.acquire('key')))).filter((lease) => lease.allowed).length

await test('a lease reports its policy, its key and what is left', async (t, { store }) => {
  const lease = await make(store, { max: 2, timeWindow: '1m' }).acquire(7, { cost: '2' })
  const base = { policy: 'test', key: '7', max: 2, used: 2, retryAfterMs: undefined, reason: undefined }
  t.strictSame({ ...lease }, { ...base, allowed: true, remaining: 0, resetMs: 60_000 })
})

await test('a refusal is a value that names the wait', async (t, { store, advance }) => {
  const limiter = make(store, { max: 2, timeWindow: '1m' })
  await limiter.acquire(7, { cost: 2 })
  await advance(45_500)
  t.has(await limiter.acquire('7'), { allowed: false, reason: 'limit', retryAfterMs: 14_500 })
})

await test('a cost above max is refused with no wait, and spends nothing', async (t, { store }) => {
  const limiter = make(store, { max: 2, timeWindow: '1m' })
  t.has(await limiter.acquire('key', { cost: 3 }), { reason: 'too-costly', retryAfterMs: undefined })
  t.has(await limiter.peek('key'), { allowed: true, remaining: 2 })
})

await test('stats count allowed and refused calls, but no peeks', async (t, { store }) => {
  const limiter = make(store, { max: 2, timeWindow: '1m' })
  await limiter.peek('key')
  for (const cost of [2, 1, 3]) await limiter.acquire('key', { cost })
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

await test('a waiter is served after a window of 365 days', async (t, { store, advance }) => {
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
  const perSecond = (store, max) => make(store, { algorithm, max, timeWindow: '1s' })

  /** A lease of `cost`, beside one permit that stays spent, out of 5. */
  async function secondLease(store, cost) {
    const limiter = perSecond(store, 5)
    await limiter.acquire('key')
    return { limiter, lease: await limiter.acquire('key', { cost }) }
  }

  await test(`${algorithm}: a refund never credits a later window`, async (t, { store, advance }) => {
    const limiter = perSecond(store, 2)
    const late = [await limiter.acquire('key'), await limiter.acquire('key')]
    await advance(1000)
    t.equal(await passes(limiter, 1), 1)
    for (const lease of late) await lease.refund()
    t.equal(await passes(limiter, 5), 1)
  })

  await test(`${algorithm}: a new max applies to what was spent`, async (t, { store }) => {
    const limiter = perSecond(store, 2)
    await passes(limiter, 5)
    limiter.update({ max: 5 })
    t.equal(await passes(limiter, 9), 3)
  })

  await test(`${algorithm}: settling for less gives the difference back`, async (t, { store }) => {
    const { limiter, lease } = await secondLease(store, 3)
    lease.settle(1)
    t.has(await limiter.peek('key'), { remaining: 3 })
  })

  await test(`${algorithm}: a second refund gives nothing back`, async (t, { store }) => {
    const { limiter, lease } = await secondLease(store, 3)
    lease.settle(1)
    lease.refund()
    lease.refund()
    t.has(await limiter.peek('key'), { remaining: 4 })
  })

  await test(`${algorithm}: settling above max refuses even a free call, until the refund`, async (t, { store }) => {
    const { limiter, lease } = await secondLease(store, 1)
    lease.settle(20)
    t.has(await limiter.acquire('key', { cost: 0 }), { allowed: false })
    await lease.refund()
    t.has(await limiter.peek('key'), { remaining: 4 })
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

await test('a concurrency refusal names no wait', async (t, { store }) => {
  const limiter = make(store, { algorithm: 'concurrency', max: 2 })
  await passes(limiter, 2)
  t.has(await limiter.acquire('key'), { allowed: false, retryAfterMs: undefined })
})

await test('a concurrency permit returns once, however often it is given back', async (t, { store }) => {
  const limiter = make(store, { algorithm: 'concurrency', max: 2 })
  const lease = await limiter.acquire('key')
  await passes(limiter, 2)
  lease.release()
  lease.refund()
  lease[Symbol.dispose]()
  t.equal(limiter.stats().active, 1)
  t.equal(await passes(limiter, 3), 1)
})

await test('disposing of a lease returns its concurrency permit', async (t, { store }) => {
  const limiter = make(store, { algorithm: 'concurrency', max: 2 })
  const lease = await limiter.acquire('key')
  await passes(limiter, 2)
  lease[Symbol.dispose]()
  t.equal(await passes(limiter, 3), 1)
})

/** A limiter whose next refusal of 'key' starts a block of a minute. */
async function aboutToBlock(store) {
  const limiter = make(store, { max: 1, timeWindow: '1s', block: '1m' })
  await limiter.acquire('key')
  return limiter
}

await test('a peek starts no block', async (t, { store }) => {
  const limiter = await aboutToBlock(store)
  t.has(await limiter.peek('key'), { reason: 'limit' })
})

await test('a refusal starts a block, which later calls do not extend', async (t, { store, advance }) => {
  const limiter = await aboutToBlock(store)
  t.has(await limiter.acquire('key'), { reason: 'blocked', retryAfterMs: 60_000 })
  await advance(59_000)
  t.has(await limiter.acquire('key'), { reason: 'blocked', retryAfterMs: 1000 })
})

await test('a reset lifts a block', async (t, { store }) => {
  const limiter = await aboutToBlock(store)
  await limiter.acquire('key')
  await limiter.reset('key')
  t.equal(await passes(limiter, 1), 1)
})

await test('a block by hand lasts for the time that it is given', async (t, { store }) => {
  const limiter = await aboutToBlock(store)
  await limiter.block('other', '5s')
  t.has(await limiter.acquire('other'), { reason: 'blocked', retryAfterMs: 5000 })
})

await test('a shadow limit lets every call through at once, and counts its refusals', async (t, { store }) => {
  const limiter = make(store, { max: 1, timeWindow: '1s', shadow: true, queue: { limit: 5 } })
  t.equal(await passes(limiter, 3), 3)
  t.has(limiter.stats(), { allowed: 3, refused: 0, shadowRefused: 2 })
})

await test('long keys, and keys that look like their digests, stay apart', async (t, { store }) => {
  const limiter = make(store, { max: 1, timeWindow: '1m' })

  const long = 'x'.repeat(100_000)
  const keys = [`${long}a`, `${long}b`, readKey(`${long}a`), `${long}\ud800`, `${long}\ud801`]
  for (const expected of [true, false]) {
    for (const key of keys) t.equal((await limiter.acquire(key)).allowed, expected)
  }
})

await test('a bad cost is a coded error, and spends nothing', async (t, { store }) => {
  const limiter = make(store, { max: 2, timeWindow: '1m' })
  for (const cost of [Number.NaN, -1, 1.5, 'two', null, Infinity]) {
    await t.rejects(limiter.acquire('key', { cost }), { code: 'FST_RATE_INVALID_AMOUNT' })
  }
  t.equal(await passes(limiter, 3), 2)
})

await test('a bad key is a coded error', async (t, { store }) => {
  const limiter = make(store, { max: 2, timeWindow: '1m' })
  for (const key of [undefined, null, {}, Number.NaN, true]) {
    await t.rejects(limiter.acquire(key), { code: 'FST_RATE_INVALID_KEY' })
  }
})

await test('a bad option of a call is a coded error, and spends nothing', async (t, { store }) => {
  const limiter = make(store, { max: 2, timeWindow: '1m' })
  for (const options of [2, { cots: 1 }, { maxWait: 'soon' }, { signal: {} }]) {
    await t.rejects(limiter.acquire('key', options), { code: 'FST_RATE_INVALID_OPTION' })
  }
  t.equal(await passes(limiter, 3), 2)
})

await test('a bad update is a coded error, and leaves the limit as it was', async (t, { store }) => {
  const limiter = make(store, { max: 2, timeWindow: '1m' })
  for (const changes of [{ max: -1 }, { refill: 1 }, { algorithm: 'concurrency' }]) {
    t.throws(() => limiter.update(changes), { code: 'FST_RATE_INVALID_OPTION' })
  }
  t.equal(await passes(limiter, 3), 2)
})

await test('a bad settlement is a coded error, and leaves the charge as it was', async (t, { store }) => {
  const limiter = make(store, { max: 2, timeWindow: '1m' })
  const lease = await limiter.acquire('key')
  t.throws(() => lease.settle(-1), { code: 'FST_RATE_INVALID_AMOUNT' })
  t.throws(() => lease.settle({ other: 1 }), { code: 'FST_RATE_UNKNOWN_NAME' })
  t.equal(await passes(limiter, 3), 1)
})

await test('a call after close is a coded error', async (t, { store }) => {
  const limiter = make(store, { max: 2, timeWindow: '1m' })
  await limiter.close()
  await t.rejects(limiter.acquire('key'), { code: 'FST_RATE_CLOSED' })
})

for (const [outcome, change, remaining] of [
  ['refunded', (lease) => lease.refund(), 2],
  ['settled', (lease) => lease.settle(2), 0]
]) {
  await test(`a call's own max holds when it is ${outcome}`, async (t, { store, advance }) => {
    const limiter = make(store, { algorithm: 'token-bucket', max: 1000, timeWindow: '10s' })
    await limiter.acquire('key', { max: 10, cost: 8 })
    const lease = await limiter.acquire('key', { max: 10 })
    await advance(100)
    await change(lease)
    t.has(await limiter.peek('key', { max: 10 }), { remaining })
  })
}

await test('acquireSync decides in memory, and is a coded error on a shared store', async (t, { store, kind }) => {
  const limiter = make(store, { max: 2, timeWindow: '1m' })
  if (kind === 'memory') {
    t.has(limiter.acquireSync('key', 2), { allowed: true })
    t.has(limiter.acquireSync('key', 1), { allowed: false })
  } else {
    t.throws(() => limiter.acquireSync('key'), { code: 'FST_RATE_NOT_SYNCHRONOUS' })
  }
})

await test('unnamed limiters count apart in memory, and are a coded error on a shared store', async (t, {
  store,
  kind
}) => {
  const unnamed = () => createLimiter({ max: 1, timeWindow: '1m', store })
  if (kind === 'memory') {
    for (const limiter of [unnamed(), unnamed()]) t.has(limiter.acquireSync('key'), { allowed: true })
  } else {
    t.throws(unnamed, { code: 'FST_RATE_INVALID_OPTION', message: /name is required/ })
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
