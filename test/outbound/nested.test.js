// Calls inside calls on one throttle, and calls that go wrong.
import { createThrottle } from 'fastify-rate-policies/core'
import t from 'tap'
import { gate, onEveryStore, START, times } from '../helpers/stores.js'

const test = await onEveryStore(t)
const slots = (max, more) => ({ algorithm: 'concurrency', max, ...more })
const make = (store, limits, options) => createThrottle({ name: 'test', store, limits, ...options })
const now = () => Date.now() - START
const after = (ms) => new Promise((resolve) => setTimeout(resolve, ms, now()))
const tooMany = (seconds) => new Response('slow down', { status: 429, headers: { 'retry-after': seconds } })

await test("an inner call runs under the outer one's permit, ahead of the queue", async (t, { store, advance }) => {
  const throttle = make(store, [slots(1)])
  const outer = (priority) => throttle.schedule(() => after(10).then(() => throttle.schedule(now)), { priority })
  const starts = Promise.all([0, 5, 5].map(outer))
  await advance(100)
  t.same(await starts, [10, 20, 30])
})

for (const [max, expected] of [
  [1, [0, 100, 200]],
  [2, [0, 0, 100]]
]) {
  await test(`parallel inner calls stay inside a concurrency of ${max}`, async (t, { store, advance }) => {
    const throttle = make(store, [slots(max)])
    const starts = throttle.schedule(() => Promise.all(times(3, () => throttle.schedule(() => after(100)))))
    await advance(400)
    t.same(await starts, expected)
  })
}

await test('an inner call that is not awaited keeps the permit', async (t, { store, advance }) => {
  const throttle = make(store, [slots(1)])
  throttle.schedule(() => {
    throttle.schedule(() => after(100))
    return after(10)
  })
  const next = throttle.schedule(now)
  await advance(200)
  t.equal(await next, 100)
})

await test('a call that starts after the outer one has ended needs a permit of its own', async (t, {
  store,
  advance
}) => {
  const throttle = make(store, [slots(1)])
  const late = gate()
  throttle.schedule(() => void setTimeout(() => late.open(throttle.schedule(now)), 10))
  throttle.schedule(() => after(100))
  await advance(200)
  t.equal(await late.opened, 100)
})

await test('an outer call of cost 0 has no permit to lend', async (t, { store, advance }) => {
  const throttle = make(store, [slots(1)])
  const starts = Promise.all(times(3, () => throttle.schedule(() => throttle.schedule(() => after(100)), { cost: 0 })))
  await advance(400)
  t.same(await starts, [0, 100, 200])
})

await test('a throttled inner call is retried by one of the two only', async (t, { store, advance }) => {
  const throttle = make(store, [slots(1)])
  let tries = 0
  const response = throttle.schedule(() => throttle.schedule(() => ++tries && tooMany(1)))
  await advance(20_000)
  t.same([(await response).status, tries], [429, 4])
})

await test('a drain lets a running call make its inner calls', async (t, { store, advance }) => {
  const throttle = make(store, [slots(1)])
  const start = throttle.schedule(() => after(10).then(() => throttle.schedule(now)))
  const closed = throttle.close({ drain: true })
  await advance(20)
  await closed
  t.equal(await start, 10)
})

await test('maxHold ends the permit of a job that never settles', async (t, { store, advance }) => {
  const throttle = make(store, [slots(1, { maxHold: 200 })])
  throttle.schedule(() => new Promise(() => {}))
  const next = throttle.schedule(now)
  await advance(300)
  t.equal(await next, 200)
})

await test("a refusal gives the provider's own time and its response, past maxPause too", async (t, { store }) => {
  const throttle = make(store, [slots(1)], { queue: { maxWait: '1m' } })
  const response = tooMany(86_400)
  const expected = { code: 'FST_RATE_CALL_REFUSED', retryAfterMs: 86_400_001 }
  const error = await throttle.schedule(() => response).catch((error) => error)
  t.has(error, expected)
  t.equal(await error.cause.text(), 'slow down')
  await t.rejects(throttle.schedule(t.fail), expected, 'and so does the next call')
})

await test("a third-level call does not wait behind one that needs its outer call's permit", async (t, kit) => {
  const throttle = make(kit.store, [slots(1), { max: 2, timeWindow: 100 }])
  const middle = () => after(5).then(() => throttle.schedule(() => 'deep'))
  const results = throttle.schedule(() => Promise.all([throttle.schedule(middle), throttle.schedule(() => 'beside')]))
  await kit.advance(1000)
  t.same(await Promise.race([results, 'stuck']), ['deep', 'beside'])
})

await test('inner calls with different keys keep their order under a shared limit', async (t, { store, advance }) => {
  const shared = { partitionBy: 'none' }
  const throttle = make(store, [slots(1, shared), { max: 1, timeWindow: 100 }, { max: 2, timeWindow: 300, ...shared }])
  const inner = (key) => throttle.schedule(() => key, { key })
  const results = throttle.schedule(() => Promise.all(['a', 'b'].map(inner)), { key: 'a' })
  await advance(1000)
  t.same(await Promise.race([results, 'stuck']), ['a', 'b'])
})

await test('a throttled call three levels deep is retried by one level only', async (t, { store, advance }) => {
  const throttle = make(store, [slots(1)])
  let tries = 0
  const response = throttle.schedule(() => throttle.schedule(() => throttle.schedule(() => ++tries && tooMany(1))))
  await advance(20_000)
  t.same([(await response).status, tries], [429, 4])
})

await test('a third-level call that is not awaited keeps the permit', async (t, { store, advance }) => {
  const throttle = make(store, [slots(1)])
  throttle.schedule(() =>
    throttle.schedule(() => {
      throttle.schedule(() => after(100))
      return after(10)
    })
  )
  const next = throttle.schedule(now)
  await advance(200)
  t.equal(await next, 100)
})

await test('jobs that each schedule their successor take turns under a concurrency of 1', async (t, kit) => {
  const throttle = make(kit.store, [slots(1)])
  const starts = []
  const poll = (name, left) =>
    throttle.schedule(async () => {
      starts.push(`${name} at ${await after(10)}`)
      if (left > 1) poll(name, left - 1)
    })
  poll('a', 3)
  poll('b', 3)
  await kit.advance(100)
  t.same(starts, ['a at 0', 'b at 10', 'a at 20', 'b at 30', 'a at 40', 'b at 50'])
})

await test('without a concurrency limit, an inner call keeps its own priority', async (t, { store, advance }) => {
  const throttle = make(store, [{ max: 1, timeWindow: 100 }])
  const order = []
  throttle.schedule(() => throttle.schedule(() => order.push('inner')))
  throttle.schedule(() => order.push('urgent'), { priority: 1 })
  await advance(1000)
  t.same(order, ['urgent', 'inner'])
})
