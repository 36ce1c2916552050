// What the engine tells its listeners, such as the metrics. It knows none of them.
import type { Claim, Verdict } from '../algorithms/operation.js'
import type { PartitionKey } from '../options/key.js'

export type Reason =
  Exclude<Verdict, 'allowed' | 'unchecked'> | 'queue-full' | 'queue-timeout' | 'overloaded' | 'closed'

/** The caller did nothing wrong, and no wait is known to help. */
export function isOurFault(reason: Reason | undefined): boolean {
  return reason === 'store-unavailable' || reason === 'closed'
}

/** What a policy has done in this process. */
export interface Tallies {
  readonly name: string
  readonly isShadow: boolean
  readonly isConcurrency: boolean
  readonly allowed: number
  readonly refusals: Readonly<Partial<Record<Reason, number>>>
  readonly shadowRefused: number
  readonly active: number
  /** An adaptive policy's. Its limit is Infinity until it has found one. */
  readonly pool: { readonly limit: number } | undefined
}

export interface QueueStatus {
  readonly name: string
  readonly owner: 'policy' | 'throttle'
  readonly size: number
}

export interface Refusal {
  readonly policy: string
  readonly key: PartitionKey
  readonly reason: Reason
  readonly retryAfterMs: number | undefined
  readonly shadow: boolean
  readonly request: unknown
}

/** Hears of every call, so it is called directly: an event costs a tenth of a decision. */
export interface CallerCounter {
  /** A call's final answer under a policy that allowed it, refused it, or in shadow would have. */
  count(policy: string, claim: Claim, isRefused: boolean): void
}

export interface EngineEvents {
  policyAdded: [policy: Tallies]
  queueAdded: [queue: QueueStatus]
  refused: [refusal: Refusal, claim: Claim]
  holdEnded: [policy: string, heldMs: number]
  waitEnded: [queue: QueueStatus, waitedMs: number, result: string]
  paused: [throttle: string, durationMs: number]
  storeAnswered: [tookMs: number]
  storeFailed: []
  closed: []
}
