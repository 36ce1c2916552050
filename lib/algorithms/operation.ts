// What a store is asked, and what it answers. All of it is plain data.
import type { Space } from '../options/key.js'
import type { Rule } from './rule.js'

/** Who holds permits on a shared store. They lapse unless it renews them within `leaseMs`. */
export interface Holder {
  readonly id: number
  readonly leaseMs: number
}

/** A request for permits from one partition of a rule. */
export interface Claim {
  readonly rule: Rule
  readonly space: Space
  readonly key: string
  readonly max: number
  readonly cost: number
  /** Permits that waiters want first. Above 0 the claim is refused, and its wait includes them. */
  readonly ahead: number
  /** Above 0, the partition is blocked for this long when a take overruns it, or a charge or release fills it. */
  readonly blockMs: number
  /** Without one, the permits are held for as long as this process lives. */
  readonly holder?: Holder
}

/** `take` charges every claim, or none if one is refused. `peek` charges none. No two claims name one partition. */
export interface Question {
  readonly kind: 'take' | 'peek'
  readonly claims: readonly Claim[]
}

/** These come without a request, so the claim's numbers may not be the caller's. They have no results. */
const COMMANDS = ['block', 'offend', 'unblock', 'forgive', 'reset'] as const
export type Command = (typeof COMMANDS)[number]

/**
 * - `credit`: give back `amount` permits of the receipt's charge, unless time has already returned them.
 * - `charge`: take `amount` permits, into debt if need be.
 * - `release`: end the hold on the claim's `cost` permits. A rule with a window is then charged `amount`.
 * - `renew`: the claim's holder is alive, and holds `amount` permits.
 * - `block`: refuse the partition for `amount` milliseconds.
 * - `offend`: count an overrun towards the claim's block.
 * - `unblock`: end the block, and forget the overruns.
 * - `forgive`: give back `amount` permits, of no charge in particular.
 * - `reset`: forget the partition.
 */
export interface Amendment {
  readonly kind: 'credit' | 'charge' | 'release' | 'renew' | Command
  readonly claims: readonly [Claim]
  readonly amount: number
  /** The result that granted the permits in question. */
  readonly receipt?: Result
}

export type Operation = Question | Amendment

/** The last two are given in an outage, under `onStoreError: 'deny'` and `'allow'`. */
export type Verdict = 'allowed' | 'limit' | 'blocked' | 'too-costly' | 'store-unavailable' | 'unchecked'

/** The answer to one claim. */
export interface Result {
  readonly verdict: Verdict
  /** Permits that time has yet to return, debt included. Held ones are not among them. */
  readonly used: number
  readonly held: number
  readonly remaining: number
  /** Refused: until the claim would pass, or UNKNOWN_WAIT. Allowed: until one more permit is back. */
  readonly waitMs: number
  /** Until all the used permits are back. */
  readonly emptyMs: number
  /** Until the block ends. */
  readonly blockedMs: number
  /** The store's time, and the state's `generation` and `credited`. With these a refund finds its charge. */
  readonly at: number
  readonly generation: number
  readonly credited: number
  /** Under whose name a shared store holds the permits. */
  readonly holder?: Holder
  /** This process decided it during an outage, so the shared store knows nothing of it. */
  readonly isLocal?: boolean
  /** When a calendar quota served it in an outage. The shared store will be charged for it later. */
  readonly owedAt?: number
  /** Set on a bucket's receipt after an update: the fastest that it may have been refilled since. */
  readonly fastestRefill?: number
}

/** No wait is known to help. */
export const UNKNOWN_WAIT = -1

/** The `at` of a result that no counter had a part in. */
export const UNCOUNTED = -1

export function uncounted(verdict: Verdict, remaining = 0): Result {
  return {
    verdict,
    used: 0,
    held: 0,
    remaining,
    waitMs: UNKNOWN_WAIT,
    emptyMs: 0,
    blockedMs: 0,
    at: UNCOUNTED,
    generation: 0,
    credited: 0
  }
}

export function isQuestion(operation: Operation): operation is Question {
  return operation.kind === 'take' || operation.kind === 'peek'
}

export function resultCount({ kind, claims }: Operation): number {
  return isCommand(kind) ? 0 : claims.length
}

export function isCommand(kind: Operation['kind']): kind is Command {
  return kind !== 'take' && COMMANDS.includes(kind as Command)
}

/** A shadow rule's refusal stops nothing. */
export function refuses({ rule }: Claim, verdict: Verdict): boolean {
  return verdict !== 'allowed' && verdict !== 'unchecked' && !rule.shadow
}

/** Whether the question charged the claims that were allowed. */
export function isGranted({ kind, claims }: Operation, results: readonly Result[]): boolean {
  if (kind !== 'take') return false
  for (let index = 0; index < claims.length; index++) {
    if (refuses(claims[index]!, results[index]!.verdict)) return false
  }
  return true
}

export function neverFits({ cost, max }: Claim): boolean {
  return cost > max || max === 0
}

/** Whether two claims would get the same answer from the same state. */
export function asksTheSame(a: Claim, b: Claim): boolean {
  const hasSameNumbers = a.max === b.max && a.cost === b.cost && a.ahead === b.ahead && a.blockMs === b.blockMs
  return a.rule === b.rule && hasSameNumbers && a.holder === b.holder
}

/** Takes back a claim that was granted. */
export function undo(claim: Claim, receipt: Result): Amendment {
  return claim.rule.holds
    ? { kind: 'release', claims: [{ ...claim, blockMs: 0 }], amount: 0, receipt }
    : { kind: 'credit', claims: [claim], amount: claim.cost, receipt }
}

/** Names the claim's partition, in text that any database can store: it has no NUL and no lone surrogate. */
export function partitionOf({ rule, space, key }: Claim): string {
  const isPlain = key.isWellFormed() && !key.includes('\0')
  return `${rule.id}:${space}${isPlain ? `:${key}` : JSON.stringify(key)}`
}
