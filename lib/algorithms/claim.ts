import type { Space } from '../options/key.js'
import type { Rule } from './rule.js'

/** No wait is known to help. */
export const UNKNOWN_WAIT = -1

export type Verdict = 'allowed' | 'limit' | 'blocked' | 'too-costly'

/** A request for permits from one partition. The store writes its answer into the same object. */
export interface Claim {
  readonly rule: Rule
  readonly space: Space
  readonly key: string
  readonly max: number
  readonly cost: number
  /** Permits that waiters want first. Above 0 the claim is refused, and its wait includes them. */
  readonly ahead: number
  /** Above 0, an overrun blocks the partition for this long. */
  readonly blockMs: number

  verdict: Verdict
  remaining: number
  /** Until the whole quota is back. */
  resetMs: number
  /** Refused: until the claim would pass, or UNKNOWN_WAIT. Allowed: until one more permit is back. */
  waitMs: number

  /** These three let a later amendment find the charge. Only the store reads them. */
  receipt: number
  generation: number
  holder: number
}

/**
 * - `credit`: give back `amount` permits of the claim's charge, unless time has already returned them.
 * - `charge`: take `amount` permits, into debt if need be.
 * - `release`: end the claim's hold. A rule with a window is then charged `amount`.
 * - `count`: `amount` of the claim's permits turned out to count. Block once those reach max.
 * - `block`: refuse the partition for `amount` milliseconds.
 * - `reset`: forget the partition.
 */
export type Amendment = 'credit' | 'charge' | 'release' | 'count' | 'block' | 'reset'

export function copyClaim(claim: Claim, cost: number = claim.cost, blockMs: number = claim.blockMs): Claim {
  const { rule, space, key, max, ahead, verdict, remaining, resetMs, waitMs } = claim
  const { receipt, generation, holder } = claim
  return {
    rule,
    space,
    key,
    max,
    cost,
    ahead,
    blockMs,
    verdict,
    remaining,
    resetMs,
    waitMs,
    receipt,
    generation,
    holder
  }
}

/** A claim on the same partition that asks for nothing, and so changes nothing. */
export function idleClaim(claim: Claim): Claim {
  return copyClaim(claim, 0, 0)
}

/** A shadow rule's refusal stops nothing. */
export function refuses(claim: Claim): boolean {
  return claim.verdict !== 'allowed' && !claim.rule.shadow
}

export function neverFits({ cost, max }: Claim): boolean {
  return cost > max || max === 0
}
