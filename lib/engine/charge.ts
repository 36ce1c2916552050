import { type Claim, UNKNOWN_WAIT, type Verdict } from '../algorithms/claim.js'
import type { Rule } from '../algorithms/rule.js'
import type { Space } from '../options/key.js'
import type { Store } from '../stores/store.js'
import type { Policy } from './policy.js'

export type Reason = Exclude<Verdict, 'allowed'> | 'queue-full' | 'queue-timeout' | 'store-unavailable' | 'closed'

export type Charges = readonly Charge[]

/** One policy's part in one call: the claim, and what has become of it. */
export class Charge implements Claim {
  readonly policy: Policy
  rule: Rule
  readonly space: Space
  readonly key: string
  max: number
  readonly cost: number
  ahead = 0
  blockMs: number

  verdict: Verdict = 'allowed'
  remaining = 0
  resetMs = 0
  waitMs = 0
  receipt = 0
  generation = 0
  holder = 0

  /** Why this policy refuses, or in shadow would. */
  reason: Reason | undefined = undefined
  /** The store that answered. Undefined if none could. */
  store: Store | undefined = undefined
  /** `held` awaits its release, `spent` may be settled, `settled` may still be refunded. */
  status: 'none' | 'held' | 'spent' | 'settled' = 'none'
  /** Permits that a refund would give back. */
  spent = 0
  /** The caller gave `max`, so the policy's does not replace it. */
  keepsMax = false
  /** What only some charges need. */
  sequel: { grantedAt?: number; delivery?: Promise<void>; surcharge?: Charge } | undefined = undefined

  constructor(policy: Policy, space: Space, key: string, max: number, cost: number) {
    this.policy = policy
    this.rule = policy.rule
    this.space = space
    this.key = key
    this.max = max
    this.cost = cost
    this.blockMs = policy.blocksOn === 'limit' ? policy.blockMs : 0
  }

  get refuses(): boolean {
    return this.reason !== undefined && !this.rule.shadow
  }

  /** Undefined unless it refuses and a wait is known to help. */
  get retryAfterMs(): number | undefined {
    return this.refuses && this.waitMs >= 0 ? this.waitMs : undefined
  }

  get presentMax(): number {
    return this.keepsMax ? this.max : (this.policy.max ?? this.max)
  }

  /** The same question, not yet asked, under the policy's present numbers. */
  again(cost: number = this.cost): Charge {
    const charge = new Charge(this.policy, this.space, this.key, this.presentMax, cost)
    charge.keepsMax = this.keepsMax
    return charge
  }

  refuse(reason: Reason): void {
    this.reason = reason
    this.waitMs = UNKNOWN_WAIT
  }
}

/** The caller did nothing wrong, and no wait is known to help. */
export function isOurFault(reason: Reason | undefined): boolean {
  return reason === 'store-unavailable' || reason === 'closed'
}

export function isRefused(charges: Charges): boolean {
  for (let index = 0; index < charges.length; index++) if (charges[index]!.refuses) return true
  return false
}

/** The charge that speaks for a call: the refusal that lasts longest, else the tightest limit. */
export function leadOf(charges: Charges): Charge {
  return charges.length === 1 ? charges[0]! : charges.reduce(outranking)
}

function outranking(a: Charge, b: Charge): Charge {
  return outranks(b, a) ? b : a
}

function outranks(a: Charge, b: Charge): boolean {
  const lead = rank(a) - rank(b)
  if (lead !== 0) return lead > 0
  if (a.refuses) return a.waitMs > b.waitMs
  return a.remaining === b.remaining ? a.resetMs > b.resetMs : a.remaining < b.remaining
}

function rank(charge: Charge): number {
  if (!charge.refuses) return charge.rule.shadow || charge.policy.internal || charge.store === undefined ? 0 : 1
  if (isOurFault(charge.reason)) return 3
  return charge.reason === 'too-costly' ? 4 : 2
}
