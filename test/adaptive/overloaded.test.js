import t from 'tap'
import { lengths, simulate, summary, swamped } from '../helpers/simulation.js'

const { fixed, spread, exponential } = lengths

/** `unloadedMs` is the p99 of a quiet tenant's calls when nothing queues. */
function assertProtected(t, calls, { pool, unloadedMs, fromMs, toMs }) {
  const span = { fromMs, toMs, patienceMs: Math.max(1000, 5 * unloadedMs) }
  const { served, p99Ms } = summary(calls, { ...span, name: 'quiet' })
  const work = calls.filter(({ name }) => name !== 'other')
  const use = summary(work, span).usefulMs / pool / (toMs - fromMs)
  t.ok(served >= 0.99, `${served} of the quiet tenants' calls are served`)
  t.ok(p99Ms <= 5 * unloadedMs + 20, `their p99 is ${p99Ms} ms`)
  t.ok(use >= 0.9, `${use} of the capacity is used in time`)
}

for (const [pool, meanMs, fromMs, toMs] of [
  [2, 1, 1000, 3000],
  [2, 100, 30_000, 300_000],
  [10, 25, 3000, 13_000],
  [20, 1, 700, 1000],
  [50, 200, 12_000, 40_000],
  [100, 5000, 300_000, 600_000],
  [1000, 50, 1500, 1900]
]) {
  t.test(`quiet tenants are served by a pool of ${pool} at ${meanMs} ms`, async (t) => {
    const calls = await simulate({ pool, tenants: swamped((1000 * pool) / meanMs, spread(meanMs)), durationMs: toMs })
    assertProtected(t, calls, { pool, unloadedMs: 1.5 * meanMs, fromMs, toMs })
  })
}

for (const [kind, lengthMs, unloadedMs] of [
  ['equal', fixed(25), 25],
  ['exponential', exponential(25), 115]
]) {
  for (const seed of [1, 2, 3]) {
    t.test(`quiet tenants are served when calls are of ${kind} length (seed ${seed})`, async (t) => {
      const calls = await simulate({ pool: 10, tenants: swamped(400, lengthMs), durationMs: 20_000, seed })
      assertProtected(t, calls, { pool: 10, unloadedMs, fromMs: 3000, toMs: 20_000 })
    })
  }
}

const slowSpell = () => {
  const lengthMs = (_random, now) => (now > 5000 && now < 25_000 ? 100 : 25)
  return simulate({ pool: 10, tenants: swamped(100, lengthMs), durationMs: 35_000 })
}

t.test('quiet tenants are served within 3 s of the database slowing down', async (t) => {
  assertProtected(t, await slowSpell(), { pool: 10, unloadedMs: 100, fromMs: 8000, toMs: 25_000 })
})

t.test('nobody is refused once the database has recovered', async (t) => {
  t.equal(summary(await slowSpell(), { fromMs: 27_000 }).refused, 0)
})

t.test('the limit is lifted some time after the overload has ended', async (t) => {
  const tenants = swamped(400, fixed(25), { perSecond: (now) => (now < 5000 ? 1200 : 10) })
  const calls = await simulate({ pool: 10, tenants, durationMs: 20_000 })
  t.type(calls.find(({ at }) => at > 4000).limit, 'number')
  t.equal(calls.at(-1).limit, null)
})

t.test('quiet tenants are served beside few calls that are twenty times as heavy', async (t) => {
  const tenants = swamped(400, fixed(25), { perSecond: 60, lengthMs: fixed(500) })
  const calls = await simulate({ pool: 10, tenants, durationMs: 90_000 })
  const span = { fromMs: 30_000, toMs: 90_000 }
  t.ok(summary(calls, { ...span, name: 'quiet' }).served >= 0.99)
  t.ok(summary(calls, span).usefulMs >= 0.9 * 10 * 60_000)
})

t.test('quiet tenants are served beside one that keeps 500 connections busy', async (t) => {
  const tenants = swamped(400, spread(25), { perSecond: undefined, connections: 500, fromMs: 2000 })
  const calls = await simulate({ pool: 10, tenants, durationMs: 15_000 })
  assertProtected(t, calls, { pool: 10, unloadedMs: 37, fromMs: 6000, toMs: 15_000 })
})

t.test('quiet tenants are served beside one that asks for twenty times the capacity', async (t) => {
  const calls = await simulate({
    pool: 10,
    tenants: swamped(100, spread(100), { perSecond: 2000 }),
    durationMs: 55_000
  })
  assertProtected(t, calls, { pool: 10, unloadedMs: 150, fromMs: 40_000, toMs: 55_000 })
})

t.test('quiet tenants are served when the overload is slight', async (t) => {
  const calls = await simulate({ pool: 10, tenants: swamped(400, spread(25), { perSecond: 310 }), durationMs: 25_000 })
  assertProtected(t, calls, { pool: 10, unloadedMs: 37, fromMs: 5000, toMs: 25_000 })
})

t.test('health checks and quick errors do not hide the overload or lower the limit', async (t) => {
  const quick = { name: 'other', skipsPool: true, lengthMs: fixed(0.1) }
  const tenants = [
    ...swamped(400, spread(25)),
    { ...quick, perSecond: 1000 },
    { ...quick, perSecond: 500, fails: true }
  ]
  const calls = await simulate({ pool: 10, tenants, durationMs: 15_000 })
  assertProtected(t, calls, { pool: 10, unloadedMs: 37, fromMs: 3000, toMs: 15_000 })
})

t.test('calls that never end do not keep the others out', async (t) => {
  const hung = { name: 'other', connections: 200, skipsPool: true, lengthMs: fixed(100_000) }
  const calls = await simulate({ pool: 10, tenants: [...swamped(400, spread(25)), hung], durationMs: 15_000 })
  assertProtected(t, calls, { pool: 10, unloadedMs: 37, fromMs: 5000, toMs: 15_000 })
})

t.test('an hour of overload leaves the limit where it was', async (t) => {
  const calls = await simulate({ pool: 10, tenants: swamped(20, spread(500)), durationMs: 3_600_000 })
  const medianLimit = (fromMs) => {
    const limits = calls.filter(({ at }) => at >= fromMs && at < fromMs + 600_000).map(({ limit }) => limit)
    return limits.sort((a, b) => a - b)[limits.length >> 1]
  }
  for (const fromMs of [60_000, 3_000_000]) t.ok(Math.abs(medianLimit(fromMs) - 12) <= 2, `${medianLimit(fromMs)}`)
})

const usefulRatio = (calls) => {
  const [first, second] = ['first', 'second'].map((name) => calls.filter((call) => call.name === name))
  const span = { fromMs: 3000, toMs: 13_000 }
  return summary(first, span).usefulMs / summary(second, span).usefulMs
}

t.test('noisy tenants with weights 3 and 1 are served 3 to 1', async (t) => {
  const tenant = { perSecond: 600, lengthMs: spread(25) }
  const tenants = [
    { ...tenant, name: 'first', weight: 3 },
    { ...tenant, name: 'second' }
  ]
  const ratio = usefulRatio(await simulate({ pool: 10, tenants, durationMs: 13_000 }))
  t.ok(Math.abs(ratio - 3) < 0.3, `${ratio}`)
})

t.test('a fixed pool is shared by time in service, not by calls', async (t) => {
  const tenants = [
    { name: 'first', perSecond: 60, lengthMs: spread(200) },
    { name: 'second', perSecond: 1200, lengthMs: spread(10) }
  ]
  const ratio = usefulRatio(await simulate({ tenants, durationMs: 13_000, options: { min: 10, max: 10 } }))
  t.ok(Math.abs(ratio - 1) < 0.1, `${ratio}`)
})

t.test('the limit stays between min and max', async (t) => {
  const options = { min: 20, max: 30 }
  const calls = await simulate({ pool: 10, tenants: swamped(400, spread(25)), durationMs: 10_000, options })
  t.ok(calls.every(({ limit }) => limit >= 20 && limit <= 30))
})

t.test('in shadow it refuses nobody, and counts about what it would have', async (t) => {
  const scene = { pool: 10, tenants: swamped(400, spread(25)), durationMs: 10_000 }
  const { stats: enforced } = await simulate(scene)
  const { stats } = await simulate({ ...scene, options: { shadow: true } })
  t.equal(stats.refused, 0)
  t.ok(Math.abs(stats.shadowRefused / enforced.refused - 1) < 0.15, `${stats.shadowRefused} of ${enforced.refused}`)
})
