import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import fc from 'fast-check'
import { createLimiter, memoryStore, redisStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { compileRule } from '../../dist/lib/algorithms/rule.js'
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
    shadow: fc.constantFrom(false, false, true)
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
    action: fc.constantFrom(...'take take take take take peek credit charge release count block reset'.split(' ')),
    claims: fc.array(claim, { minLength: 1, maxLength: 2 }),
    pick: fc.nat(),
    amount
  })
  return fc.tuple(fc.tuple(rule, rule), fc.array(step, { minLength: 20, maxLength: 50 }))
}

function player(store, rules) {
  const granted = []
  return async ({ action, claims: asked, pick, amount }) => {
    const claims = asked.map((claim, index) => ({
      ...claim,
      rule: rules[index],
      space: 0,
      holder: 0,
      receipt: 0,
      generation: 0
    }))
    if (action === 'take' || action === 'peek') {
      // Equal takes in one batch are decided together.
      const repeats = Array.from({ length: pick % 3 === 0 ? pick % 7 : 0 }, () => claims.map((claim) => ({ ...claim })))
      await Promise.all([claims, ...repeats].map((each) => store[action](each)))
      const isTaken = action === 'take' && claims.every(({ verdict, rule }) => verdict === 'allowed' || rule.shadow)
      if (isTaken) granted.push(...claims.filter(({ verdict }) => verdict === 'allowed'))
      return [claims, ...repeats]
        .flat()
        .map(({ verdict, remaining, resetMs, waitMs }) => ({ verdict, remaining, resetMs, waitMs }))
    }
    if (action === 'block' || action === 'reset') return store.amend(claims[0], action, amount % 1000)
    const [claim] = granted.splice(pick % granted.length, 1)
    if (claim) await store.amend(claim, claim.rule.holds ? 'release' : action, amount)
  }
}

function twinsAgree(clock, clocked, arbitrary, numRuns) {
  const property = fc.asyncProperty(arbitrary, async ([specs, steps]) => {
    const rules = specs.map(({ shape, holds, shadow }) => {
      const rule = compileRule(randomUUID(), shape, {
        holds: holds || shape.algorithm === 'concurrency',
        shadow,
        queued: true
      })
      return { ...rule, leaseMs: 1e9 }
    })
    const memory = player(memoryStore(), rules)
    const redis = player(redisStore(clocked, { timeout: '10 years' }), rules)
    const { now } = performance
    for (const [index, step] of steps.entries()) {
      clock.jump(step.waitMs)
      // Segments are cut from the clock's zero, so both stores need the same one.
      performance.now = () => Date.now()
      const expected = memory(step)
      performance.now = now
      assert.deepEqual(await redis(step), await expected, `step ${index}`)
    }
  })
  return fc.assert(property, { seed: 20_270_102, numRuns, endOnFailure: true })
}

await t.test('memory and Redis give the same answers to random operations', async (t) => {
  const clock = fakeClock(t)
  const clocked = await onOurClock(client)
  await t.resolves(twinsAgree(clock, clocked, scenarios(small, true), Number(process.env.RUNS ?? 150)), 'small numbers')
  await t.resolves(twinsAgree(clock, clocked, scenarios(huge, false), 50), 'huge numbers')
})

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
