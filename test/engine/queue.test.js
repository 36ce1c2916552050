import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { execFileSync } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { getEventListeners } from 'node:events'
import fc from 'fast-check'
import { createLimiter, memoryStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { fakeClock, gate, onEveryStore, START, times, turn } from '../helpers/stores.js'

const test = await onEveryStore(t)
const make = (store, options) => createLimiter({ name: randomUUID(), store, ...options })

/** Records when and how each call ends. */
function track(limiter, options) {
  const call = {}
  limiter.acquire('key', options).then(
    (lease) => Object.assign(call, { lease, result: lease.reason ?? 'allowed', at: Date.now() - START }),
    (error) => Object.assign(call, { error, result: 'aborted' })
  )
  return call
}
const results = (calls) => calls.map((call) => call.result)

for (const algorithm of ['fixed-window', 'sliding-window', 'token-bucket']) {
  await test(`${algorithm}: waiters are served in the order that they came`, async (t, { store, advance }) => {
    const limiter = make(store, { algorithm, max: 1, timeWindow: '1s', queue: { limit: 3 } })
    const calls = times(4, () => track(limiter))
    await advance(3000)
    t.same(
      calls.map(({ at }) => at),
      [0, 1000, 2000, 3000]
    )
  })

  await test(`${algorithm}: a refusal's wait counts the waiters ahead`, async (t, { store, advance }) => {
    const limiter = make(store, { algorithm, max: 1, timeWindow: '1s', queue: { limit: 3 } })
    const overflow = times(5, () => track(limiter)).at(-1)
    await advance()
    t.has(overflow, { at: 0, lease: { reason: 'queue-full', retryAfterMs: 4000 } })
    t.has(await limiter.acquire('key', { maxWait: 0 }), { reason: 'limit', retryAfterMs: 4000 })
    await advance(3000)
    t.same(limiter.stats(), { allowed: 4, refused: 2, shadowRefused: 0, queued: 0, active: 0 })
  })
}

await test('a wait that cannot end in time is refused at once', async (t, { store, advance }) => {
  const limiter = make(store, { max: 1, timeWindow: '1s', queue: { limit: 9, maxWait: '2s' } })
  const calls = times(4, () => track(limiter))
  await advance()
  t.has(calls[3].lease, { reason: 'queue-timeout', retryAfterMs: 3000 })
  await advance(2000)
  t.same(results(calls), ['allowed', 'allowed', 'allowed', 'queue-timeout'])
})

await test("the queue's limit counts permits, not calls", async (t, { store, advance }) => {
  const limiter = make(store, { algorithm: 'concurrency', max: 3, queue: { limit: 4, maxWait: '5s' } })
  const calls = [2, 3, 1, 1].map((cost) => track(limiter, { cost }))
  await advance()
  t.same(results(calls).slice(0, 2), ['allowed', undefined])
  t.same(results(calls.slice(2)).sort(), ['queue-full', undefined])
})

await test('a cost above max is too costly, though the queue is full too', async (t, { store, advance }) => {
  const limiter = make(store, { algorithm: 'concurrency', max: 3, queue: { limit: 4, maxWait: '5s' } })
  const calls = [2, 3, 1, 4].map((cost) => track(limiter, { cost }))
  await advance()
  t.equal(calls[3].result, 'too-costly')
})

await test('a cheap call does not overtake a costly one', async (t, { store, advance }) => {
  const limiter = make(store, { algorithm: 'concurrency', max: 3, queue: { limit: 4, maxWait: '5s' } })
  const [holder, costly, cheap] = [2, 3, 1].map((cost) => track(limiter, { cost }))
  await advance()
  holder.lease.release()
  await advance()
  t.equal(costly.result, 'allowed')
  await advance(5000)
  t.equal(cheap.result, 'queue-timeout')
})

await test('newest first refuses the oldest to make room', async (t, { store, advance }) => {
  const limiter = make(store, { algorithm: 'concurrency', max: 1, queue: { limit: 2, order: 'newest-first' } })
  const calls = times(4, () => track(limiter))
  await advance()
  calls[0].lease.release()
  await advance()
  t.same(results(calls), ['allowed', 'queue-full', undefined, 'allowed'])
  await limiter.close()
})

await test('close refuses those who wait', async (t, { store, advance }) => {
  const limiter = make(store, { algorithm: 'concurrency', max: 1, queue: { limit: 2, order: 'newest-first' } })
  const [, waiter] = times(2, () => track(limiter))
  await advance()
  await limiter.close()
  await advance()
  t.equal(waiter.result, 'closed')
})

await test('those who abort give up their turn', async (t, { store, advance }) => {
  const limiter = make(store, { max: 1, timeWindow: '1s', queue: { limit: 11 } })
  const controller = new AbortController()
  const calls = [track(limiter), ...times(10, () => track(limiter, { signal: controller.signal })), track(limiter)]
  await advance(10)
  controller.abort('bored')
  await advance(2000)
  t.equal(calls[1].error, 'bored')
  t.has(calls[11], { result: 'allowed', at: 1000 })
})

await test('a higher max serves a waiter at once', async (t, { store, advance }) => {
  const limiter = make(store, { max: 3, timeWindow: '10s', queue: { limit: 9 } })
  const calls = [3, 1, 3, 1].map((cost) => track(limiter, { cost }))
  await advance()
  limiter.update({ max: 4 })
  await advance()
  t.same(results(calls), ['allowed', 'allowed', undefined, undefined])
  await limiter.close()
})

await test('a lower max refuses the waiter that no longer fits, and serves the next', async (t, { store, advance }) => {
  const limiter = make(store, { max: 4, timeWindow: '10s', queue: { limit: 9 } })
  const calls = [4, 3, 1].map((cost) => track(limiter, { cost }))
  await advance()
  limiter.update({ max: 2, timeWindow: '1s' })
  await advance(1000)
  t.same(results(calls), ['allowed', 'too-costly', 'allowed'])
})

await test('with a queue, a block starts when the queue overflows', async (t, { store, advance }) => {
  const limiter = make(store, { max: 1, timeWindow: '1s', block: '1m', queue: { limit: 1 } })
  const calls = times(3, () => track(limiter))
  await advance()
  t.has(calls[2].lease, { retryAfterMs: 60_000 })
  t.has(await limiter.acquire('key'), { reason: 'blocked' })
})

await test('a release by a limiter of the same name makes room in the queue at once', async (t, { store, advance }) => {
  const options = { name: 'same', algorithm: 'concurrency', max: 1, block: '1h', queue: { limit: 1 } }
  const [here, there] = times(2, () => make(store, options))
  const held = await here.acquire('key')
  const first = track(there)
  await advance()
  held.release()
  const second = track(there)
  await advance()
  t.same([first.result, second.result, there.stats().queued], ['allowed', undefined, 1])
  await there.close()
})

await test('each waiter resumes in its own async context', async (t, { store, advance }) => {
  const storage = new AsyncLocalStorage()
  const limiter = make(store, { max: 1, timeWindow: '1s', queue: { limit: 9 } })
  const seen = Promise.all(
    times(3, (index) => storage.run(index, () => limiter.acquire('key').then(() => storage.getStore())))
  )
  await advance(2000)
  t.same(await seen, [0, 1, 2])
})

await test('no permit leaks, every promise settles, and no waiter stands beside free permits', async (t, {
  store,
  advance
}) => {
  const step = fc.record({
    kind: fc.constantFrom('acquire', 'acquire', 'release', 'cancel', 'update', 'time'),
    n: fc.nat(99)
  })
  const property = fc.asyncProperty(
    fc.constantFrom('concurrency', 'fixed-window', 'sliding-window', 'token-bucket'),
    fc.constantFrom('oldest-first', 'newest-first'),
    fc.array(step, { minLength: 15, maxLength: 40 }),
    async (algorithm, order, steps) => {
      const name = randomUUID()
      const options = { name, algorithm, ...(algorithm !== 'concurrency' && { timeWindow: 100 }) }
      const limiter = make(store, { ...options, max: 3, queue: { limit: 6, order, maxWait: 200 } })
      const observer = make(store, { ...options, max: 3 })
      const calls = []
      for (const { kind, n } of steps) {
        const call = calls[n % calls.length]
        const [cost, controller] = [1 + (n % 3), new AbortController()]
        if (kind === 'acquire')
          calls.push(Object.assign(track(limiter, { cost, signal: controller.signal }), { cost, controller }))
        if (kind === 'release') call?.lease?.[n % 2 ? 'release' : 'refund']()
        if (kind === 'cancel') call?.controller.abort()
        if (kind === 'update') for (const each of [limiter, observer]) each.update({ max: 1 + (n % 5) })
        await advance(kind === 'time' ? n : 0)
        const waiting = calls.filter(({ result }) => result === undefined)
        assert.equal(limiter.stats().queued, waiting.length)
        const first = waiting.at(order === 'oldest-first' ? 0 : -1)
        if (first) assert.equal((await observer.peek('key', { cost: first.cost })).allowed, false)
      }
      await advance(200)
      assert.ok(calls.every(({ result }) => result !== undefined))
      for (const { lease } of calls) lease?.release()
      await advance(500)
      const { max, remaining } = await observer.peek('key')
      assert.deepEqual([remaining, limiter.stats().active], [max, 0])
    }
  )
  await t.resolves(fc.assert(property, { seed: 3, numRuns: Number(process.env.RUNS ?? 80) }))
})

t.test('one abort rejects 10,000 waiters, and leaves no listener or permit behind', async (t) => {
  const limiter = createLimiter({ algorithm: 'concurrency', max: 1, queue: { limit: 10_000 } })
  const lease = limiter.acquireSync('key')
  const controller = new AbortController()
  const waits = Promise.allSettled(times(10_000, () => limiter.acquire('key', { signal: controller.signal })))
  controller.signal.addEventListener('abort', () => lease.release(), { once: true })
  controller.abort()
  t.ok((await waits).every(({ reason }) => reason === controller.signal.reason))
  t.same(getEventListeners(controller.signal, 'abort'), [])
  t.has(limiter.stats(), { queued: 0, active: 0 })
})

t.test('all partitions together hold at most 100,000 waiters', async (t) => {
  fakeClock(t)
  const limiter = createLimiter({ algorithm: 'concurrency', max: 1, queue: { limit: 1000 } })
  for (let key = 0; key < 100; key++) times(1001, () => limiter.acquire(key, { maxWait: Infinity }))
  limiter.acquireSync('last')
  t.has(await limiter.acquire('last'), { reason: 'queue-full' })
  t.equal(limiter.stats().queued, 100_000)
  await limiter.close()
})

t.test("no timer of ours keeps a caller's async context alive", async (t) => {
  const output = execFileSync(process.execPath, ['--expose-gc', 'test/helpers/context-retention.js'], { env: {} })
  t.same(JSON.parse(output), { waiter: false, plainTimer: true, queued: 1 })
})

t.test('a newest-first call that a newer one overtook is refused, not left hanging', async (t) => {
  const memory = memoryStore()
  const slow = gate()
  let takes = 0
  const store = {
    shared: true,
    async run(operation) {
      const results = memory.run(operation)
      if (operation.kind === 'take' && ++takes === 2) await slow.opened
      return results
    },
    watch: () => () => {}
  }
  const limiter = make(store, { algorithm: 'concurrency', max: 1, queue: { limit: 1, order: 'newest-first' } })
  const holder = await limiter.acquire('key')
  const [older, newer] = times(2, () => track(limiter))
  await turn()
  slow.open()
  await turn()
  holder.release()
  await turn()
  t.same([older.result, newer.result], ['queue-full', 'allowed'])
})
