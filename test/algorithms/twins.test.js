import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import fc from 'fast-check'
import { createLimiter, memoryStore, redisStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { compileRule, ruleId } from '../../dist/lib/algorithms/rule.js'
import { fakeClock, onOurClock, realRedis } from '../helpers/stores.js'

const { client } = await realRedis(t)
const DAY = 86_400_000

const small = {
  window: fc.constantFrom(7, 100, 1000),
  amount: fc.integer({ min: 0, max: 6 }),
  wait: fc.oneof(fc.integer({ min: 0, max: 10 }), fc.integer({ min: 0, max: 700 }))
}
// Products of these are far past 2^53.
const huge = {
  window: fc.constantFrom(31 * DAY + 1, 365 * DAY - 7),
  amount: fc.integer({ min: 0, max: 1000 }).map((n) => n * 999_999_999_989),
  wait: fc.integer({ min: 0, max: 20 * DAY })
}

function scenarios({ window, amount, wait }, mayHold) {
  const record = (fields) => fc.record(fields, { noNullPrototype: true })
  const shape = fc.oneof(
    record({ algorithm: fc.constant('fixed-window'), timeWindow: window }),
    record({ algorithm: fc.constant('sliding-window'), timeWindow: window, segments: fc.constantFrom(1, 3, 10) }),
    record({
      algorithm: fc.constant('token-bucket'),
      timeWindow: window,
      refill: amount,
      refillMode: fc.constantFrom('continuous', 'step')
    }),
    record({
      algorithm: fc.constant(mayHold ? 'concurrency' : 'token-bucket'),
      timeWindow: mayHold ? fc.constant(0) : window
    })
  )
  const rule = record({
    shape,
    holds: fc.constantFrom(false, false, mayHold),
    shadow: fc.constantFrom(false, false, true),
    tolerated: fc.constantFrom(0, 0, 2),
    blockLadder: fc.constantFrom(undefined, [300, 900])
  })
  const claim = record({
    key: fc.constantFrom('a', 'a', 'b'),
    max: amount,
    cost: fc.oneof(fc.constant(1), amount),
    ahead: fc.oneof({ arbitrary: fc.constant(0), weight: 5 }, amount),
    blockMs: fc.constantFrom(0, 0, 0, 0, 300)
  })
  const step = record({
    waitMs: wait,
    action: fc.constantFrom(
      ...'take take take take take peek credit credit charge block offend unblock forgive reset'.split(' ')
    ),
    claims: fc.array(claim, { minLength: 1, maxLength: 2 }),
    holder: record({ id: fc.constantFrom(1, 2), leaseMs: fc.constant(500) }),
    pick: fc.nat(),
    amount
  })
  return fc.tuple(fc.tuple(rule, rule), fc.array(step, { minLength: 20, maxLength: 50 }))
}

function player(store, rules) {
  const granted = []
  // Each store numbers its own generations.
  const comparable = (results) => results.map(({ generation: _, ...result }) => result)
  return async ({ action, claims: asked, pick, amount, holder }) => {
    const claims = asked.map((claim, index) => ({
      ...claim,
      rule: rules[index][pick % 11 === 0 ? 1 : 0],
      space: 0,
      ...(rules[index][0].holds && { holder })
    }))
    if (action === 'take' || action === 'peek') {
      // Equal takes in one batch are decided together.
      const count = pick % 3 === 0 ? 1 + (pick % 7) : 1
      const all = await Promise.all(Array.from({ length: count }, () => store.run({ kind: action, claims })))
      const [results] = all
      if (
        action === 'take' &&
        results.every(({ verdict }, index) => verdict === 'allowed' || claims[index].rule.shadow)
      ) {
        const taken = claims.map((claim, index) => ({ claim, receipt: results[index] }))
        granted.push(...taken.filter(({ receipt }) => receipt.verdict === 'allowed'))
      }
      return comparable(all.flat())
    }
    if (['block', 'offend', 'unblock', 'forgive', 'reset'].includes(action)) {
      return store.run({ kind: action, claims: [{ ...claims[0], blockMs: 300 }], amount: amount % 1000 })
    }
    const [{ claim, receipt } = {}] = granted.splice(pick % granted.length, 1)
    if (claim === undefined) return []
    const kind = !claim.rule.holds ? action : action === 'charge' && amount > 0 ? 'renew' : 'release'
    return comparable(await store.run({ kind, claims: [claim], amount, receipt }))
  }
}

/** A rule, and the same after an update of its window. */
function rulesOf({ shape, ...traits }) {
  const id = ruleId([randomUUID()], shape)
  const updated = { ...shape, timeWindow: shape.timeWindow * 3 }
  return [shape, updated].map((each) => compileRule(id, each, { ...traits, queued: true }))
}

function twinsAgree(clock, clocked, arbitrary, numRuns) {
  const property = fc.asyncProperty(arbitrary, async ([specs, steps]) => {
    const rules = specs.map(rulesOf)
    const memory = player(memoryStore({ clock: () => Date.now() }), rules)
    const redis = player(redisStore(clocked, { timeout: '10 years' }), rules)
    for (const [index, step] of steps.entries()) {
      clock.setSystemTime(Date.now() + step.waitMs)
      assert.deepEqual(await redis(step), await memory(step), `step ${index}`)
    }
  })
  return fc.assert(property, { seed: 20_270_102, numRuns, endOnFailure: true })
}

for (const [size, arbitrary, numRuns] of [
  ['small', scenarios(small, true), Number(process.env.RUNS ?? 150)],
  ['huge', scenarios(huge, false), 50]
]) {
  await t.test(`memory and Redis give the same answers to random operations on ${size} numbers`, async (t) => {
    await t.resolves(twinsAgree(fakeClock(t), await onOurClock(client), arbitrary, numRuns))
  })
}

await t.test('a fault in the Lua is noticed', async (t) => {
  const clock = fakeClock(t)
  const broken = await onOurClock(client, (script) => script.replace('state.carry + rest', 'rest'))
  await t.rejects(twinsAgree(clock, broken, scenarios(small, true), 250), /Property failed/)
})

await t.test('calendar periods end when UTC says so, on both stores', async (t) => {
  const clock = fakeClock(t)
  const store = redisStore(await onOurClock(client))
  const ends = {
    hour: (date) => date.setUTCMinutes(60, 0, 0),
    day: (date) => date.setUTCHours(24, 0, 0, 0),
    month: (date) => Date.UTC(date.getUTCFullYear(), date.getUTCMonth() + 1)
  }
  const moments = [2099, 2100, 2104, 2399, 2400].flatMap((year) =>
    Array.from({ length: 12 }, (_, month) => [Date.UTC(year, month), Date.UTC(year, month + 1) - 1]).flat()
  )
  for (const [calendar, endOf] of Object.entries(ends)) {
    for (const options of [{}, { store, name: calendar }]) {
      const limiter = createLimiter({ max: 1, timeWindow: { calendar }, ...options })
      const resets = []
      for (const moment of moments) {
        clock.setSystemTime(moment)
        resets.push((await limiter.acquire(moment)).resetMs)
      }
      t.same(
        resets,
        moments.map((moment) => endOf(new Date(moment)) - moment),
        calendar
      )
    }
  }
})
