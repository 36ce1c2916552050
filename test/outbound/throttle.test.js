import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { createThrottle } from 'fastify-rate-policies/core'
import t from 'tap'
import { gate, onEveryStore, START, times } from '../helpers/stores.js'

const test = await onEveryStore(t)
const make = (store, limits, options) => createThrottle({ name: 'test', store, limits, ...options })
const perSecond = (max, more) => ({ max, timeWindow: '1s', ...more })
const now = () => Date.now() - START
const after = (ms, value) => new Promise((resolve) => setTimeout(resolve, ms, value))
const reasonOf = (promise) =>
  promise.then(
    () => 'ran',
    (error) => error.reason ?? error
  )
const tooMany = (headers = {}) => Object.assign(new Error('slow down'), { status: 429, headers })

await test('calls that are awaited in turn start a window apart', async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(1)])
  const starts = (async () => [
    await throttle.schedule(now),
    await throttle.schedule(now),
    await throttle.schedule(now)
  ])()
  await advance(3000)
  t.same(await starts, [0, 1001, 2002])
})

await test("a permit's time starts at the call's end, or after deliveryTime", async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(1)])
  const starts = Promise.all([100, 5000, 0].map((ms) => throttle.schedule(() => after(ms, now()))))
  await advance(7000)
  const [, second, third] = await starts
  t.equal(second, 1101)
  t.ok(third - second > 1250 && third - second < 1270, `${third - second}`)
})

await test('a slow first job builds up no burst', async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(2), { algorithm: 'concurrency', max: 1 }])
  const starts = Promise.all([5000, 0, 0, 0, 0].map((ms) => throttle.schedule(() => (ms ? after(ms, now()) : now()))))
  await advance(7000)
  t.same(await starts, [0, 5000, 5000, 6001, 6001])
})

await test('calls start by priority, then in the order that they came', async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(1)])
  const order = []
  const calls = { first: {}, low: { priority: -1 }, a: {}, urgent: { priority: 5 }, b: {} }
  for (const [name, options] of Object.entries(calls)) throttle.schedule(() => order.push(name), options)
  await advance(5000)
  t.same(order, ['first', 'urgent', 'a', 'b', 'low'])
})

await test('each call runs in its own async context', async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(1)])
  const storage = new AsyncLocalStorage()
  const seen = Promise.all(times(3, (index) => storage.run(index, () => throttle.schedule(() => storage.getStore()))))
  await advance(3000)
  t.same(await seen, [0, 1, 2])
})

await test('a key has its own limits', async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(1)])
  const starts = Promise.all([{}, { priority: 5 }, { key: 7 }].map((options) => throttle.schedule(now, options)))
  await advance(2000)
  t.same(await starts, [0, 1001, 0])
})

const requestsAndTokens = [perSecond(9, { name: 'requests' }), perSecond(1000, { name: 'tokens' })]

await test('settling the real cost lets the next call start', async (t, { store, advance }) => {
  const throttle = make(store, requestsAndTokens)
  const call = (ms, tokens) =>
    throttle.schedule(
      async (lease) => {
        const start = now()
        await after(ms)
        lease.settle({ tokens })
        return start
      },
      { cost: { tokens: 900 } }
    )
  const starts = Promise.all([call(100, 50), call(400, 50), call(0, 900)])
  await advance(500)
  await advance(1)
  t.same(await starts, [0, 100, 500])
})

await test('a cost above max is refused with no wait', async (t, { store }) => {
  const throttle = make(store, requestsAndTokens)
  await t.rejects(throttle.schedule(now, { cost: { tokens: 1001 } }), { reason: 'too-costly', retryAfterMs: undefined })
})

await test('a bad argument of schedule is a coded error', async (t, { store }) => {
  const throttle = make(store, requestsAndTokens)
  await t.rejects(throttle.schedule(now, { cost: { token: 1 } }), { code: 'FST_RATE_UNKNOWN_NAME' })
  await t.rejects(throttle.schedule(now, { cost: -1 }), { code: 'FST_RATE_INVALID_AMOUNT' })
  await t.rejects(throttle.schedule('now'), { code: 'FST_RATE_INVALID_OPTION' })
})

await test('spread spaces calls over the shortest window', async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(5), { max: 100, timeWindow: '1h' }], { spread: true })
  const starts = Promise.all(times(5, () => throttle.schedule(now)))
  await advance(1000)
  t.same(await starts, [0, 200, 400, 600, 800])
})

await test('a 429 pauses every process, and the retry keeps its place', async (t, { store, advance }) => {
  const [here, there] = times(2, () => make(store, [perSecond(9), { algorithm: 'concurrency', max: 1 }]))
  const log = []
  const call = (name) => () => {
    if (log.push([name, now()]) === 1) throw tooMany({ 'Retry-After': '2' })
  }
  const calls = [here.schedule(call('a')), here.schedule(call('b'))]
  await advance(500)
  calls.push(there.schedule(now), there.schedule(now, { key: 'other' }))
  await advance(2000)
  t.same(
    log.map(([name]) => name),
    ['a', 'a', 'b']
  )
  const [, , paused, other] = await Promise.all(calls)
  t.ok(Math.min(log[1][1], paused) > 2000)
  t.equal(other, 500)
  t.same(here.stats(), { allowed: 3, refused: 0, queued: 0, active: 0, throttled: 1 })
})

/** Schedules a call that always ends in `outcome()`. Gives its result, and the time between its attempts. */
async function retried(outcome, { store, advance }) {
  const throttle = make(store, [perSecond(99)], { retries: 2, maxPause: '5s' })
  const starts = []
  const result = throttle.schedule(async () => starts.push(now()) && outcome()).catch((error) => error)
  await advance(11_000)
  return { result: await result, gaps: starts.slice(1).map((start, index) => start - starts[index]) }
}

await test('a 429 that names no wait backs off, until the last retry rejects with it', async (t, harness) => {
  const { result, gaps } = await retried(() => Promise.reject(tooMany()), harness)
  t.equal(result.message, 'slow down')
  t.ok(gaps.length === 2 && gaps[0] >= 500 && gaps[0] <= 1001 && gaps[1] >= 1000 && gaps[1] <= 2001, `${gaps}`)
})

await test('maxPause caps the wait that a provider names', async (t, harness) => {
  const refusal = () => new Response('', { status: 429, headers: { 'retry-after': '999999' } })
  t.same((await retried(refusal, harness)).gaps, [5000, 5000])
})

for (const [name, outcome] of Object.entries({
  'a plain value with a status of 429': () => ({ status: 429 }),
  "the caller's own error": () => Promise.reject(new Error('own')),
  'a plain 403': () => new Response('', { status: 403 })
})) {
  await test(`${name} is not retried`, async (t, harness) => {
    t.same((await retried(outcome, harness)).gaps, [])
  })
}

await test('a result that isThrottled recognises is retried', async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(99)], { isThrottled: async (result) => result === 'THROTTLED' })
  const answers = ['THROTTLED', 'served']
  const result = throttle.schedule(() => answers.shift())
  await advance(2000)
  t.equal(await result, 'served')
})

await test('a used-up quota delays the next call, though isThrottled says no', async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(99)], { isThrottled: async () => false })
  const lastOfQuota = () => ({ headers: { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '3' } })
  const next = throttle.schedule(lastOfQuota).then(() => throttle.schedule(now))
  await advance(5000)
  t.equal(await next, 3001)
})

await test("a pause holds every key, and a key's longer pause holds only that key", async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(1)])
  await throttle.pause('2s')
  await throttle.pause('3s', { key: 'b' })
  const starts = Promise.all(['a', 'b'].map((key) => throttle.schedule(now, { key })))
  await advance(3100)
  t.same(await starts, [2000, 3000])
})

await test('new limits apply to waiting calls, and count what was spent', async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(1)])
  const starts = Promise.all(times(4, () => throttle.schedule(now)))
  await advance(100)
  throttle.update({ limits: [{ algorithm: 'concurrency', max: 5 }, perSecond(3)] })
  await advance(1000)
  t.same(await starts, [0, 100, 100, 1001])
})

await test("a key's pause outlasts an update", async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(1)])
  await throttle.pause('1s', { key: 'b' })
  const start = throttle.schedule(now, { key: 'b' })
  await advance(100)
  throttle.update({ limits: [{ algorithm: 'concurrency', max: 5 }, perSecond(3)] })
  await advance(1000)
  t.equal(await start, 1000)
})

await test('a refusal is a coded error that names the wait', async (t, { store }) => {
  const strict = make(store, [perSecond(1)], { name: 'strict', queue: { limit: 0 } })
  await strict.schedule(now)
  await t.rejects(strict.schedule(now), { code: 'FST_RATE_CALL_REFUSED', reason: 'queue-full', retryAfterMs: 1001 })
})

await test('an abort ends a wait, but frees no permit of a running call', async (t, { store, advance }) => {
  const throttle = make(store, [{ algorithm: 'concurrency', max: 1 }], { queue: { limit: 2 } })
  const [work, controller] = [gate(), new AbortController()]
  const { signal } = controller
  const calls = [
    throttle.schedule(() => work.opened, { signal }),
    throttle.schedule(now, { signal }),
    throttle.schedule(now, { maxWait: 50 }),
    throttle.schedule(now)
  ]
  const reasons = Promise.all(calls.map(reasonOf))
  await advance(10)
  controller.abort('bored')
  await advance(100)
  work.open()
  t.same(await reasons, ['ran', 'bored', 'queue-timeout', 'queue-full'])
})

for (const [name, drain, expected] of [
  ['close refuses the waiting calls, and new ones', false, ['ran', 'closed', 'closed']],
  ['a drain runs the waiting calls, and refuses new ones', true, ['ran', 'ran', 'ran']]
]) {
  await test(name, async (t, { store, advance }) => {
    const throttle = make(store, [perSecond(1)])
    const reasons = Promise.all(times(3, () => reasonOf(throttle.schedule(now))))
    await advance()
    const closed = throttle.close({ drain })
    await t.rejects(throttle.schedule(now), { code: 'FST_RATE_CLOSED' })
    await advance(3000)
    await closed
    t.same(await reasons, expected)
  })
}

function source() {
  const seen = { pulled: 0, isClosed: false }
  async function* items() {
    try {
      while (seen.pulled < 6) yield ++seen.pulled
    } finally {
      seen.isClosed = true
    }
  }
  return { seen, items: items() }
}

await test('consume pulls only as fast as calls start', async (t, { store, advance }) => {
  const { seen, items } = source()
  const done = make(store, [perSecond(2)], { queue: { limit: 0 } }).consume(items, now)
  await advance(500)
  t.equal(seen.pulled, 3)
  await advance(2000)
  await done
})

await test('consume reports a failure to onError, and goes on', async (t, { store, advance }) => {
  const [handled, failed] = [[], []]
  const handler = (item) => (item === 2 ? Promise.reject(new Error('own')) : handled.push(item))
  const done = make(store, [perSecond(2)], { queue: { limit: 0 } }).consume(source().items, handler, {
    onError: (_error, item) => failed.push(item)
  })
  await advance(2500)
  await done
  t.same([handled, failed], [[1, 3, 4, 5, 6], [2]])
})

for (const [stop, hasOnError, expected] of [
  ['abort', true, { name: 'AbortError' }],
  ['abort', false, { name: 'AbortError' }],
  ['close', true, { code: 'FST_RATE_CLOSED' }],
  ['close', false, { code: 'FST_RATE_CLOSED' }],
  ['failure', false, { message: 'own' }]
]) {
  const name = `on ${stop}, consume ${hasOnError ? 'with' : 'without'} onError handles or reports every pulled item`
  await test(name, async (t, { store, advance }) => {
    const throttle = make(store, [perSecond(2)])
    const { seen, items } = source()
    const controller = new AbortController()
    const accounted = []
    const handler = async (item) => {
      accounted.push(item)
      if (stop === 'failure' && item === 1) throw await after(10, new Error('own'))
    }
    const onError = hasOnError ? (_error, item) => accounted.push(item) : undefined
    const done = throttle.consume(items, handler, { signal: controller.signal, onError }).catch((error) => error)
    await advance(100)
    if (stop === 'abort') controller.abort()
    if (stop === 'close') throttle.close()
    await advance(1000)
    const error = await done
    t.has(error.failures ? error.cause : error, expected)
    t.same([...accounted, ...(error.failures ?? []).map(({ item }) => item)], [1, 2, 3])
    t.same(seen, { pulled: 3, isClosed: true })
  })
}

await test('an idle source does not hold up a stop, and its late item is reported', async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(2)])
  const [late, controller, reported] = [gate(), new AbortController(), []]
  const idle = (async function* () {
    yield await late.opened
  })()
  const done = throttle.consume(idle, now, {
    signal: controller.signal,
    onError: (_error, item) => reported.push(item)
  })
  controller.abort()
  await t.rejects(done, { name: 'AbortError' })
  late.open('late')
  await advance()
  t.same(reported, ['late'])
})

await test('consume rejects with the error of its source', async (t, { store }) => {
  const throttle = make(store, [perSecond(2)])
  const broken = (function* () {
    yield 1
    throw new Error('own')
  })()
  await t.rejects(throttle.consume(broken, now), { message: 'own' })
})

await test('a source that is not iterable is a coded error', async (t, { store }) => {
  await t.rejects(make(store, [perSecond(2)]).consume(5, now), { code: 'FST_RATE_INVALID_OPTION' })
})

await test("consume sits out a pause that is longer than the queue's deadline", async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(9)], { queue: { maxWait: '1s' } })
  await throttle.pause('5s')
  const { seen, items } = source()
  const done = throttle.consume(items, now, { onError: (error) => t.fail(error) })
  await advance(4000)
  t.equal(seen.pulled, 1)
  await advance(1000)
  await t.resolves(done)
})

await test('a named limit is shared across a change of its window', async (t, { store, advance }) => {
  const limits = [{ name: 'calls', max: 1, timeWindow: '2s' }]
  const updated = make(store, [perSecond(1, { name: 'calls' })])
  updated.update({ limits })
  const starts = Promise.all([updated, make(store, limits)].map((throttle) => throttle.schedule(now)))
  await advance(3000)
  t.same(await starts, [0, 2001])
})

await test("one key's pause does not reorder another's calls", async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(70)])
  const order = []
  for (let call = 0; call < 150; call++)
    throttle.schedule(() => order.push(call) === 3 && throttle.pause(20, { key: 'other' }))
  await advance(3000)
  t.same(
    order,
    times(150, (call) => call)
  )
})

for (const [name, pausedKey, key] of [
  ['calls without a key, when all keys are paused', undefined, undefined],
  ["a key's calls, when all keys are paused", undefined, 'a'],
  ["a key's calls, when that key is paused", 'a', 'a']
]) {
  await test(`the queue's limit holds for ${name}`, async (t, { store, advance }) => {
    const throttle = make(store, [perSecond(5)], { queue: { limit: 2 } })
    await throttle.pause('2s', { key: pausedKey })
    const results = Promise.all(times(4, () => reasonOf(throttle.schedule(now, { key }))))
    await advance(2000)
    t.same(await results, ['ran', 'ran', 'queue-full', 'queue-full'])
  })
}

await test("a refusal's wait leaves out waiters of lower priority", async (t, { store, advance }) => {
  const throttle = make(store, [perSecond(1)], { queue: { limit: 3 } })
  times(3, () => throttle.schedule(now))
  await advance()
  const [, refused] = times(2, () => throttle.schedule(now, { priority: 5 }).catch((error) => error))
  await advance(4000)
  t.has(await refused, { reason: 'queue-full', retryAfterMs: 2002 })
})

t.test('a call that the store throws on does not hold up a drain', async (t) => {
  const run = () => assert.fail('broken')
  const throttle = make({ shared: true, run, watch: () => () => {} }, [perSecond(1)])
  await t.rejects(throttle.schedule(now), /broken/)
  await t.resolves(throttle.close({ drain: true }))
})
