import assert from 'node:assert/strict'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import fc from 'fast-check'
import { createLimiter, memoryStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { hashKey, KeyIndex } from '../../dist/lib/stores/memory/key-index.js'
import { build, ok, perMinute, statuses } from '../helpers/app.js'
import { fakeClock, times } from '../helpers/stores.js'

setFlagsFromString('--expose-gc')
const gc = runInNewContext('gc')
const heapUsed = () => gc() ?? process.memoryUsage().heapUsed

t.test('the key index behaves as a Map would', async (t) => {
  const property = fc.property(
    fc.array(fc.nat(1500), { minLength: 3000, maxLength: 3000 }),
    fc.constantFrom(7, 2 ** 28),
    (numbers, spread) => {
      const index = new KeyIndex()
      const keys = []
      const hash = (key) => hashKey(0, key) % spread
      for (const key of [...numbers.map(String), ...times(1501, String).flatMap((key) => [key, key])]) {
        const slot = index.find(hash(key), key)
        assert.equal(slot, keys.indexOf(key))
        if (slot < 0) {
          assert.equal(index.add(hash(key), key), keys.push(key) - 1)
        } else {
          index.remove(slot)
          keys[slot] = keys.at(-1)
          keys.pop()
        }
      }
    }
  )
  t.doesNotThrow(() => fc.assert(property, { seed: 1, numRuns: 6 }))
})

for (const algorithm of ['fixed-window', 'sliding-window', 'token-bucket']) {
  t.test(`${algorithm}: a flood frees nobody, and the least used go first`, async (t) => {
    const clock = fakeClock(t)
    const store = memoryStore({ maxKeys: 1000 })
    const limiter = createLimiter({ algorithm, ...perMinute(100), store })
    const slots = createLimiter({ algorithm: 'concurrency', max: 9, store })
    limiter.acquireSync('limited', 100)
    for (let key = 0; key < 900; key++) limiter.acquireSync(`heavy ${key}`, 3)
    await limiter.block('blocked', '1m')
    const lease = slots.acquireSync('holder')
    for (let key = 0; key < 10_000; key++) assert.ok(limiter.acquireSync(key).allowed)
    t.same(store.stats(), { keys: 1000, evicted: 9903 })
    t.same(
      ['limited', 'blocked'].map((key) => limiter.acquireSync(key).reason),
      ['limit', 'blocked']
    )
    t.ok(times(900, (key) => limiter.acquireSync(`heavy ${key}`).remaining).every((remaining) => remaining === 96))
    t.has(await slots.peek('holder'), { remaining: 8 })
    lease.release()
    clock.tick(62_000)
    t.same([store.stats().keys, clock.countTimers()], [0, 0], 'expired state goes by itself')
  })
}

t.test('when nothing can go, new keys share overflow partitions', async (t) => {
  const clock = fakeClock(t)
  const store = memoryStore({ maxKeys: 10 })
  const limiter = createLimiter({ ...perMinute(1), store })
  t.equal(times(9000, (key) => limiter.acquireSync(key)).filter(({ allowed }) => allowed).length, 10 + 256)
  await limiter.reset(0)
  t.has(limiter.acquireSync(10), { allowed: false }, 'new room frees nobody')
  clock.jump(60_000)
  t.ok(times(10, (key) => limiter.acquireSync(`new ${key}`)).every(({ allowed }) => allowed))

  const slots = createLimiter({ algorithm: 'concurrency', max: 1, store })
  slots.acquireSync('key').release()
  t.same(
    times(2, () => slots.acquireSync('key').allowed),
    [true, false],
    'a release finds its overflow partition'
  )
})

t.test('at the cap, one limit of a request is not evicted for another', async (t) => {
  const global = [perMinute(50, { partitionBy: 'ip' }), perMinute(2, { partitionBy: (request) => request.id })]
  const app = await build(t, { store: memoryStore({ maxKeys: 3 }), global })
  t.equal((await statuses(app.get('/', ok), 60)).filter((status) => status === 200).length, 50)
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

t.test('holds, logs and blocks stay with their keys when a sweep moves them', async (t) => {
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
