import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import type { Amendment, Claim, Operation, Result } from '../../algorithms/operation.js'
import { compileRule, type Rule, ruleId, type Traits } from '../../algorithms/rule.js'
import { Space } from '../../options/key.js'
import type { Shape } from '../../options/limit.js'
import type { Store } from '../store.js'

/** A store whose clock stands still but for `advance`. */
export interface Harness {
  store: Store
  advance(ms: number): unknown
  /** For a shared store: makes its server fail until the function that it returns is called. */
  cutOff?(): (() => unknown) | Promise<() => unknown>
}

export interface ConformanceCheck {
  name: string
  /** Rejects with an AssertionError if the store fails. */
  run(harness: Harness): Promise<void>
}

export type Asked = Partial<Omit<Claim, 'rule'>>
export type Expected = Partial<Result>

/** A claim that was made, and its result. */
interface Taken {
  claim: Claim
  receipt: Result
}

export const FIXED: Shape = { algorithm: 'fixed-window', timeWindow: 1000 }
export const SLIDING: Shape = { algorithm: 'sliding-window', timeWindow: 1000 }
export const BUCKET: Shape = { algorithm: 'token-bucket', timeWindow: 1000, refill: 1 }
export const CONCURRENCY: Shape = { algorithm: 'concurrency' }

/** A rule with counters of its own, whose refusals no cache may answer. */
export function newRule(shape: Shape, traits: Traits = {}): Rule {
  return compileRule(ruleId([randomUUID()], shape), shape, { queued: true, ...traits })
}

export function newClaim(rule: Rule, asked: Asked = {}): Claim {
  return { rule, space: Space.custom, key: 'key', max: 3, cost: 1, ahead: 0, blockMs: 0, ...asked }
}

/** Operations and results are plain data, so both go through a copy. */
export async function run(store: Store, operation: Operation): Promise<readonly Result[]> {
  return structuredClone(await store.run(structuredClone(operation)))
}

export async function take(store: Store, rule: Rule, asked: Asked, expected: Expected): Promise<Taken> {
  const claim = newClaim(rule, asked)
  const [receipt] = await run(store, { kind: 'take', claims: [claim] })
  assert.ok(receipt, 'a take must have a result')
  assert.deepEqual(receipt, { ...receipt, ...expected })
  return { claim, receipt }
}

export async function amend(
  store: Store,
  { claim, receipt }: Pick<Taken, 'claim'> & Partial<Taken>,
  kind: Amendment['kind'],
  amount: number
): Promise<void> {
  await run(store, { kind, claims: [claim], amount, receipt })
}
