import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { createLimiter, memoryStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { build, limited, ok, perMinute, statuses } from '../helpers/app.js'
import { fakeClock, times, turn } from '../helpers/stores.js'

setFlagsFromString('--expose-gc')
const gc = runInNewContext('gc')
const heapUsed = () => gc() ?? process.memoryUsage().heapUsed
const allBytes = () => heapUsed() + process.memoryUsage().arrayBuffers

t.test('expired keys go by themselves, from a table that was split too', async (t) => {
  const clock = fakeClock(t)
  const store = memoryStore()
  const limiter = createLimiter({ ...perMinute(1), store })
  const allowed = () =>
    times(40_000, (key) => limiter.acquireSync(`${key}@example.com`)).filter((lease) => lease.allowed)
  t.same([allowed().length, allowed().length], [40_000, 0])
  clock.tick(62_000)
  t.same([store.stats().keys, clock.countTimers()], [0, 0])
})

t.test('the clock option drives windows and calendars', async (t) => {
  let now = Date.UTC(2030, 0, 31, 23, 59)
  const store = memoryStore({ clock: () => now })
  const limiters = ['1m', { calendar: 'month' }].map((timeWindow) => createLimiter({ max: 1, timeWindow, store }))
  const waits = () => limiters.map((limiter) => limiter.acquireSync('key').retryAfterMs)
  waits()
  now += 59_000.5
  t.same(waits(), [1000, 1000])
  now += 1000
  t.same(waits(), [undefined, undefined])
})

t.test('a clock that gives no time is a coded error', async (t) => {
  const limiter = createLimiter({ ...perMinute(1), store: memoryStore({ clock: () => new Date() }) })
  t.throws(() => limiter.acquireSync('key'), { code: 'FST_RATE_INVALID_OPTION', message: /epoch milliseconds/ })
})

t.test('an inline policy that was used once takes about 3 KB, its top callers included', async (t) => {
  const bytesWith = async (rateLimit) => {
    const before = allBytes()
    const app = await build(t, {})
    for (let route = 0; route < 2000; route++)
      app.get(`/${route}`, { ...limited(rateLimit()), exposeHeadRoute: false }, ok)
    await statuses(
      app,
      times(2000, (route) => `/${route}`)
    )
    await turn()
    return allBytes() - before
  }
  await bytesWith(() => false)
  const perPolicy = ((await bytesWith(() => perMinute(9))) - (await bytesWith(() => false))) / 2000
  t.ok(perPolicy < 3500, `${perPolicy} bytes`)
})

t.test('a key does not keep the text that it was cut from', async (t) => {
  const limiter = createLimiter(perMinute(1))
  const before = heapUsed()
  for (let key = 0; key < 500; key++) limiter.acquireSync(`${key} `.repeat(50_000).slice(0, 40))
  t.ok(heapUsed() - before < 10e6)
  t.equal(limiter.stats().allowed, 500)
})

t.test('the sweeper sleeps until something expires', async (t) => {
  const clock = fakeClock(t)
  const store = memoryStore()
  createLimiter({ max: 1, timeWindow: '365 days', store }).acquireSync('key')
  const lease = createLimiter({ algorithm: 'concurrency', max: 1, store }).acquireSync('key')
  clock.tick(5000)
  lease.release()
  clock.tick(1000)
  t.equal(store.stats().keys, 1)
  // This throws after 1,000 timers.
  clock.runAll()
  t.equal(store.stats().keys, 0)
})

t.test('holds, logs and blocks stay with their keys when a sweep removes their neighbours', async (t) => {
  const clock = fakeClock(t)
  const sliding = createLimiter({ algorithm: 'sliding-window', max: 50, timeWindow: '20s', segments: 100 })
  const slots = createLimiter({ algorithm: 'concurrency', max: 50 })
  const passing = times(2000, (key) => [sliding.acquireSync(`passing ${key}`), slots.acquireSync(`passing ${key}`)])
  clock.tick(10_000)
  // Key n uses n % 12 + 1 segments, and holds as many permits.
  const leases = []
  for (let segment = 0; segment < 12; segment++) {
    for (let key = 0; key < 600; key++) {
      if (segment > key % 12) continue
      sliding.acquireSync(key)
      leases.push(slots.acquireSync(key))
    }
    clock.tick(200)
  }
  await sliding.block(11, '5m')
  for (const [, lease] of passing) lease.release()
  const left = (limiter) => Promise.all(times(600, async (key) => (await limiter.peek(key)).remaining))
  const allBut = (returned) => times(600, (key) => 50 - Math.max(0, (key % 12) + 1 - returned))
  clock.tick(17_000)
  t.same(await left(slots), allBut(0))
  t.same(await left(sliding), allBut(0).with(11, 0))
  clock.tick(1200)
  t.same(await left(sliding), allBut(4).with(11, 0))
  for (const lease of leases) lease.release()
  t.same(await left(slots), allBut(12))
})
