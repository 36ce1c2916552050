import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { createLimiter, createThrottle } from 'fastify-rate-policies/core'
import t from 'tap'
import { fakeClock, times, turn } from '../helpers/stores.js'

function poolOf(t, size, options) {
  const limiter = createLimiter({ algorithm: 'adaptive', min: size, max: size, ...options })
  t.teardown(() => limiter.close())
  return limiter
}

/** Queues a call for each key behind a holder, and returns the keys in the order of their turns. Each takes 10 ms. */
async function orderOf(limiter, clock, keys) {
  const holder = await limiter.acquire('holder')
  const order = []
  const calls = keys.map(async (key) => {
    const lease = await limiter.acquire(key)
    order.push(key)
    await turn()
    clock.tick(10)
    lease.release()
  })
  holder.release()
  await Promise.all(calls)
  return order.join('')
}

t.test('with no numbers, it admits a thousand calls at once and shows no limit', async (t) => {
  fakeClock(t)
  const limiter = createLimiter({ algorithm: ' Adaptive ' })
  const leases = await Promise.all(times(1000, () => limiter.acquire('a')))
  t.ok(leases.every(({ allowed }) => allowed))
  t.strictSame(limiter.stats(), { allowed: 1000, refused: 0, shadowRefused: 0, queued: 0, active: 1000, limit: null })
})

t.test('a latecomer goes before a caller with a backlog', async (t) => {
  const clock = fakeClock(t)
  t.equal(await orderOf(poolOf(t, 1), clock, [...'aaaab']), 'abaaa')
})

t.test("a key's scale multiplies its weight", async (t) => {
  const clock = fakeClock(t)
  const limiter = poolOf(t, 1)
  await limiter.override({ key: 'b', scale: 10 })
  t.equal(await orderOf(limiter, clock, [...'aaabbb']), 'abbbaa')
})

t.test('a waiter is refused as overloaded after 500 ms', async (t) => {
  const clock = fakeClock(t)
  const limiter = poolOf(t, 1)
  await limiter.acquire('a')
  const waiting = limiter.acquire('b')
  clock.tick(499)
  t.equal(limiter.stats().queued, 1)
  clock.tick(1)
  t.match(await waiting, { allowed: false, reason: 'overloaded', retryAfterMs: undefined, max: 1 })
})

t.test('a full queue refuses the caller who asks for the most', async (t) => {
  fakeClock(t)
  const limiter = poolOf(t, 1, { queue: { limit: 3 } })
  await limiter.acquire('holder')
  const noisy = times(3, () => limiter.acquire('noisy'))
  const quiet = limiter.acquire('quiet')
  t.match(await Promise.race([quiet, ...noisy]), { key: 'noisy', reason: 'overloaded' })
})

t.test('a waiter keeps its turn while more callers come than are remembered', async (t) => {
  fakeClock(t)
  const limiter = poolOf(t, 1)
  const holder = await limiter.acquire('holder')
  const first = limiter.acquire('first')
  void limiter.acquire('second')
  for (let caller = 0; caller < 25_000; caller++) limiter.acquireSync(caller)
  holder.release()
  const lease = await first
  await turn()
  lease.release()
  t.match(limiter.stats(), { queued: 0, active: 1 })
})

t.test('a waiter that is aborted leaves the queue', async (t) => {
  const limiter = poolOf(t, 1)
  await limiter.acquire('a')
  const controller = new AbortController()
  const waiting = limiter.acquire('b', { signal: controller.signal })
  controller.abort(new Error('gone'))
  await t.rejects(waiting, /gone/)
  t.equal(limiter.stats().queued, 0)
})

t.test('closing refuses the waiters', async (t) => {
  const limiter = poolOf(t, 1)
  await limiter.acquire('a')
  const waiting = limiter.acquire('b')
  await limiter.close()
  t.equal((await waiting).reason, 'closed')
})

t.test('acquireSync refuses at once when the pool is full', async (t) => {
  const limiter = poolOf(t, 1)
  t.same([limiter.acquireSync('a').allowed, limiter.acquireSync('a').reason], [true, 'overloaded'])
})

t.test('peek takes no place', async (t) => {
  const limiter = poolOf(t, 1)
  t.same([(await limiter.peek('a')).allowed, limiter.acquireSync('a').allowed], [true, true])
  t.equal((await limiter.peek('a')).reason, 'overloaded')
})

t.test('a second release frees no second place', async (t) => {
  const limiter = poolOf(t, 1)
  const lease = limiter.acquireSync('a')
  lease.release()
  lease.release()
  t.same([limiter.acquireSync('a').allowed, limiter.acquireSync('a').allowed], [true, false])
})

for (const [name, change] of Object.entries({
  'an update of max': (limiter) => limiter.update({ max: 2 }),
  'an override of max': (limiter) => limiter.override({ max: 2 }),
  'an override into shadow': (limiter) => limiter.override({ shadow: true })
})) {
  t.test(`${name} lets a waiter in`, async (t) => {
    fakeClock(t)
    const limiter = poolOf(t, 1)
    await limiter.acquire('a')
    const waiting = limiter.acquire('b')
    await change(limiter)
    t.ok((await waiting).allowed)
  })
}

for (const [name, action, message] of [
  ['min above max', () => createLimiter({ algorithm: 'adaptive', min: 5, max: 2 }), /min \(5\)/],
  ['a window', () => createLimiter({ algorithm: 'adaptive', timeWindow: '1s' }), /has no window/],
  ['a weight of 0', () => createLimiter({ algorithm: 'adaptive', weight: 0 }), /weight/],
  ['a weight on a fixed window', () => createLimiter({ max: 1, timeWindow: 1, weight: 2 }), /'adaptive'/],
  ['an adaptive throttle', () => createThrottle({ algorithm: 'adaptive' }), /algorithm/],
  ['a cost', (limiter) => limiter.acquire('a', { cost: 2 }), /write weight/],
  ['a block', (limiter) => limiter.block('a', '1s'), /no counters/],
  ["a key's max", (limiter) => limiter.override({ key: 'a', max: 5 }), /scale above 0/]
]) {
  t.test(`${name} is a coded error`, async (t) => {
    await t.rejects(async () => action(poolOf(t, 1)), { code: 'FST_RATE_INVALID_OPTION', message })
  })
}

t.test('a million callers under a limit leave little in memory', async (t) => {
  setFlagsFromString('--expose-gc')
  const heapUsed = () => runInNewContext('gc')() ?? process.memoryUsage().heapUsed
  const limiter = poolOf(t, 1)
  const before = heapUsed()
  for (let caller = 0; caller < 1e6; caller++) limiter.acquireSync(caller).release()
  t.ok(heapUsed() - before < 10e6)
})
