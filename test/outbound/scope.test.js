// Limits of mixed scope: some by key, and some that all keys share.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import fc from 'fast-check'
import { createThrottle } from 'fastify-rate-policies/core'
import t from 'tap'
import { peak } from '../helpers/provider.js'
import { onEveryStore, START, times } from '../helpers/stores.js'

const test = await onEveryStore(t)
const byKey = (max) => ({ max, timeWindow: '1s' })
const overall = (max) => ({ max, timeWindow: '1s', partitionBy: 'none' })
const make = (store, limits, options) => createThrottle({ name: 'test', store, limits, ...options })
const now = () => Date.now() - START
const reasonOf = (call) => call.then(() => 'ran').catch((error) => error.reason ?? error)

await test("a call waits for both its key's limit and the shared one", async (t, { store, advance }) => {
  const throttle = make(store, [byKey(1), overall(3)])
  const starts = Promise.all([...'aabcde'].map((key) => throttle.schedule(now, { key })))
  await advance(3000)
  t.same(await starts, [0, 1001, 0, 0, 1001, 1001])
})

for (const [name, limits] of Object.entries({ 'a wide': [byKey(100), overall(2)], no: [overall(2)] })) {
  await test(`with ${name} limit by key, one key's backlog does not hold up another`, async (t, { store, advance }) => {
    const throttle = make(store, limits)
    const backlog = Promise.allSettled(times(50, () => throttle.schedule(now, { key: 'noisy' })))
    await advance(500)
    const quiet = throttle.schedule(now, { key: 'quiet' })
    await advance(1000)
    t.equal(await quiet, 1001)
    t.has(throttle.stats(), { queued: 47 })
    await throttle.close()
    t.equal((await backlog).filter(({ reason }) => reason?.reason === 'closed').length, 47)
  })
}

await test("one key's pause does not hold up another", async (t, { store, advance }) => {
  const throttle = make(store, [overall(1)])
  const starts = Promise.all([...'aab'].map((key) => throttle.schedule(now, { key })))
  await advance(10)
  await throttle.pause('5s', { key: 'a' })
  await advance(6000)
  t.same(await starts, [0, 5010, 1001])
})

await test("the queue's limit counts each key's calls", async (t, { store, advance }) => {
  const throttle = make(store, [overall(1)], { queue: { limit: 1 } })
  const results = Promise.all([...'aaab'].map((key) => reasonOf(throttle.schedule(now, { key }))))
  await advance(3000)
  t.same(await results, ['ran', 'ran', 'queue-full', 'ran'])
})

await test('an update may take the shared limit away from under its waiters', async (t, { store, advance }) => {
  const throttle = make(store, [overall(1)])
  const starts = Promise.all([...'abb'].map((key) => throttle.schedule(now, { key })))
  await advance(10)
  throttle.update({ limits: [byKey(1)] })
  await advance(2000)
  t.same(await starts, [0, 10, 1011])
})

await test('across two processes, every limit holds, each key keeps its order, and all calls end', async (t, {
  store,
  advance
}) => {
  const call = fc.record({
    process: fc.nat(1),
    key: fc.constantFrom(...'aabc'),
    gapMs: fc.constantFrom(0, 0, 300),
    aborts: fc.nat(9)
  })
  const property = fc.asyncProperty(
    fc.nat(2),
    fc.nat(4),
    fc.array(call, { minLength: 8, maxLength: 16 }),
    async (own, all, calls) => {
      const name = randomUUID()
      const throttles = times(2, () => make(store, [byKey(own + 1), overall(all + 1)], { name }))
      const started = []
      const ends = []
      for (const [index, { process, key, gapMs, aborts }] of calls.entries()) {
        const controller = new AbortController()
        const run = () => started.push({ index, process, key, at: now() })
        ends.push(reasonOf(throttles[process].schedule(run, { key, signal: controller.signal })))
        await advance(gapMs)
        if (aborts === 0) setTimeout(() => controller.abort('aborted'), 700)
      }
      await advance(1300 * calls.length)
      assert.deepEqual(
        throttles.map((each) => each.stats().queued),
        [0, 0]
      )
      assert.ok((await Promise.all(ends)).every((end) => end === 'ran' || end === 'aborted'))
      const peakOf = (some) =>
        peak(
          some.map(({ at }) => at),
          1000
        )
      assert.ok(peakOf(started) <= all + 1)
      for (const key of 'abc') {
        const ofKey = started.filter((each) => each.key === key)
        assert.ok(peakOf(ofKey) <= own + 1)
        const order = ofKey.filter(({ process }) => process === 0).map(({ index }) => index)
        assert.deepEqual(
          order,
          order.toSorted((a, b) => a - b)
        )
      }
    }
  )
  await t.resolves(fc.assert(property, { seed: 4, numRuns: Number(process.env.RUNS ?? 25), endOnFailure: true }))
})
