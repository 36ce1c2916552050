// Checks that a store keeps the contract in store.ts. Exported as fastify-rate-policies/conformance.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import type { Claim } from '../algorithms/claim.js'
import { compileRule, type Rule, ruleId } from '../algorithms/rule.js'
import { Space } from '../options/key.js'
import type { Shape } from '../options/limit.js'
import type { Store } from './store.js'

/** A store whose clock stands still but for `advance`. */
export interface Harness {
  store: Store
  advance(ms: number): unknown
}

export interface ConformanceCheck {
  name: string
  /** Rejects with an AssertionError if the store fails. */
  run(harness: Harness): Promise<void>
}

type Expected = Partial<Pick<Claim, 'verdict' | 'remaining' | 'resetMs' | 'waitMs'>>
type Asked = Partial<Pick<Claim, 'space' | 'key' | 'max' | 'cost' | 'ahead' | 'blockMs'>>

const FIXED: Shape = { algorithm: 'fixed-window', timeWindow: 1000 }
const SLIDING: Shape = { algorithm: 'sliding-window', timeWindow: 1000 }
const BUCKET: Shape = { algorithm: 'token-bucket', timeWindow: 1000, refill: 1 }
const CONCURRENCY: Shape = { algorithm: 'concurrency' }

function newRule(shape: Shape, traits: Partial<Pick<Rule, 'holds' | 'shadow'>> = {}): Rule {
  const holds = shape.algorithm === 'concurrency'
  return compileRule(ruleId([randomUUID()], shape), shape, { holds, shadow: false, queued: true, ...traits })
}

function newClaim(rule: Rule, asked: Asked = {}): Claim {
  const answer = {
    verdict: 'allowed',
    remaining: 0,
    resetMs: 0,
    waitMs: 0,
    receipt: 0,
    generation: 0,
    holder: 0
  } as const
  return { rule, space: Space.custom, key: 'key', max: 3, cost: 1, ahead: 0, blockMs: 0, ...answer, ...asked }
}

function assertAnswer(claim: Claim, expected: Expected): void {
  assert.deepEqual(claim, { ...claim, ...expected })
}

async function take(store: Store, rule: Rule, asked: Asked, expected: Expected): Promise<Claim> {
  const claim = newClaim(rule, asked)
  await store.take([claim])
  assertAnswer(claim, expected)
  return claim
}

/** Each row: the time since the last, what is asked, and the answer. */
function timeline(name: string, shape: Shape, rows: [number, Asked, Expected][]): ConformanceCheck {
  const run = async ({ store, advance }: Harness): Promise<void> => {
    const rule = newRule(shape)
    for (const [elapsedMs, asked, expected] of rows) {
      await advance(elapsedMs)
      await take(store, rule, asked, expected)
    }
  }
  return { name, run }
}

function refunds(shape: Shape): ConformanceCheck {
  const run = async ({ store, advance }: Harness): Promise<void> => {
    const rule = newRule(shape)
    await store.amend(await take(store, rule, { cost: 3 }, { remaining: 0 }), 'credit', 2)
    const beforeReset = await take(store, rule, {}, { remaining: 1 })
    await store.amend(newClaim(rule), 'reset', 0)
    const expired = await take(store, rule, {}, { remaining: 2 })
    await store.amend(beforeReset, 'credit', 1)
    await take(store, rule, { cost: 0 }, { remaining: 2 })
    await advance(1000)
    const last = await take(store, rule, { cost: 3 }, { remaining: 0 })
    await store.amend(expired, 'credit', 1)
    await take(store, rule, {}, { verdict: 'limit' })
    await store.amend(last, 'charge', 2)
    await take(store, rule, { max: 7, cost: 0 }, { remaining: 2 })
  }
  return { name: `${shape.algorithm}: credits only its own charge, and goes into debt`, run }
}

export const conformanceChecks: readonly ConformanceCheck[] = [
  timeline('fixed window', FIXED, [
    [0, { cost: 2 }, { verdict: 'allowed', remaining: 1, resetMs: 1000 }],
    [400, { cost: 2 }, { verdict: 'limit', remaining: 1, waitMs: 600 }],
    [0, { cost: 4 }, { verdict: 'too-costly', waitMs: -1 }],
    [0, { ahead: 4 }, { verdict: 'limit', waitMs: 1600 }],
    [599, {}, { verdict: 'allowed', remaining: 0, resetMs: 1 }],
    [0, { max: 5 }, { verdict: 'allowed', remaining: 1 }],
    [1, {}, { verdict: 'allowed', remaining: 2, resetMs: 1000 }]
  ]),
  timeline('sliding window', SLIDING, [
    [0, {}, { remaining: 2 }],
    [900, { cost: 2 }, { remaining: 0, resetMs: 1000, waitMs: 100 }],
    [99, {}, { verdict: 'limit', waitMs: 1 }],
    [1, { cost: 2 }, { verdict: 'limit', remaining: 1, waitMs: 900 }],
    [0, {}, { verdict: 'allowed', remaining: 0 }],
    [0, { ahead: 3 }, { verdict: 'limit', waitMs: 1900 }]
  ]),
  timeline('token bucket', { ...BUCKET, refill: 3 }, [
    [0, { cost: 3 }, { remaining: 0, resetMs: 1000, waitMs: 334 }],
    [333, {}, { verdict: 'limit', waitMs: 1 }],
    [1, {}, { verdict: 'allowed', waitMs: 333 }],
    [666, { cost: 2 }, { verdict: 'allowed', remaining: 0 }],
    [9000, {}, { remaining: 2 }]
  ]),
  timeline('token bucket in steps', { ...BUCKET, refill: 2, refillMode: 'step' }, [
    [0, { cost: 3 }, { remaining: 0, resetMs: 2000 }],
    [999, {}, { verdict: 'limit', waitMs: 1 }],
    [301, { cost: 2 }, { verdict: 'allowed', remaining: 0, waitMs: 700 }]
  ]),
  timeline('blocks', FIXED, [
    [0, { cost: 3, blockMs: 5000 }, { verdict: 'allowed' }],
    [0, { blockMs: 5000 }, { verdict: 'blocked', waitMs: 5000 }],
    [4999, { blockMs: 5000 }, { verdict: 'blocked', remaining: 0, waitMs: 1 }],
    [1, { blockMs: 5000 }, { verdict: 'allowed' }]
  ]),
  timeline('partitions', FIXED, [
    [0, { key: 'a:{b}' }, { remaining: 2 }],
    [0, { key: 'a:{b}', space: Space.user }, { remaining: 2 }],
    [0, { key: '\ud800' }, { remaining: 2 }],
    [0, { key: '\ud801' }, { remaining: 2 }],
    [0, { key: '' }, { remaining: 2 }]
  ]),
  ...[FIXED, SLIDING, BUCKET].map(refunds),
  {
    name: 'several claims are all or nothing, and neither a shadow nor a peek has a say',
    async run({ store }) {
      const [wide, narrow, shadow] = [newRule(BUCKET), newRule(FIXED), newRule(SLIDING, { shadow: true })]
      for (const verdict of ['allowed', 'limit', 'limit']) {
        const claims = [newClaim(wide), newClaim(narrow, { key: 'other', max: 1 }), newClaim(shadow, { max: 0 })]
        await store.take(claims)
        await store.peek([newClaim(wide)])
        assert.deepEqual([claims[0]!.remaining, claims[1]!.verdict, claims[2]!.verdict], [2, verdict, 'too-costly'])
      }
    }
  },
  {
    name: 'parallel claims get exactly max',
    async run({ store }) {
      for (const rule of [FIXED, SLIDING, BUCKET, CONCURRENCY].map((shape) => newRule(shape))) {
        const claims = Array.from({ length: 200 }, () => newClaim(rule, { max: 77 }))
        await Promise.all(claims.map((claim) => store.take([claim])))
        assert.equal(claims.filter(({ verdict }) => verdict === 'allowed').length, 77)
      }
    }
  },
  {
    name: 'concurrency permits return on release, but not across a reset',
    async run({ store }) {
      const rule = newRule(CONCURRENCY)
      const first = await take(store, rule, { cost: 2 }, { remaining: 1 })
      await take(store, rule, { cost: 2 }, { verdict: 'limit', waitMs: -1 })
      await store.amend(first, 'release', 0)
      const second = await take(store, rule, { cost: 3 }, { verdict: 'allowed' })
      await store.amend(newClaim(rule), 'reset', 0)
      await take(store, rule, { cost: 3 }, { verdict: 'allowed' })
      await store.amend(second, 'release', 0)
      await take(store, rule, {}, { verdict: 'limit' })
    }
  },
  {
    name: 'held permits start their time at the release',
    async run({ store, advance }) {
      const rule = newRule(SLIDING, { holds: true })
      const held = await take(store, rule, { cost: 3 }, { verdict: 'allowed' })
      await advance(2000)
      await take(store, rule, {}, { verdict: 'limit' })
      await store.amend(held, 'release', 2)
      await take(store, rule, { cost: 2 }, { verdict: 'limit', remaining: 1, waitMs: 1000 })
    }
  },
  {
    name: 'counted outcomes start a block when they reach max',
    async run({ store }) {
      const rule = newRule(FIXED)
      const first = await take(store, rule, { cost: 2, blockMs: 5000 }, {})
      const second = await take(store, rule, { blockMs: 5000 }, {})
      await store.amend(first, 'count', 2)
      await take(store, rule, {}, { verdict: 'limit' })
      await store.amend(second, 'count', 1)
      await take(store, rule, {}, { verdict: 'blocked', waitMs: 5000 })
      await store.amend(newClaim(rule), 'block', 7000)
      await take(store, rule, {}, { verdict: 'blocked', waitMs: 7000 })
    }
  }
]
