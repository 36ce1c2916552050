import { type Claim, UNKNOWN_WAIT } from '../../algorithms/operation.js'
import type { Reason } from '../events.js'
import type { Holdup, Waiting } from './line.js'

const UNTIL_REMOVED: Holdup = { reason: undefined, waitMs: UNKNOWN_WAIT }

/** Keeps a waiter's place in its own line while it stands in one that all keys share. Those behind it stay behind. */
export class Placeholder implements Waiting {
  readonly priority: number
  readonly arrival: number
  readonly weight: number
  readonly costs: readonly number[]
  readonly joinedAt: number
  readonly isAsking = false
  readonly roomBehind = 0
  readonly holdup = UNTIL_REMOVED
  previous: Waiting | undefined = undefined
  next: Waiting | undefined = undefined
  readonly #waiter: Waiting

  constructor(waiter: Waiting) {
    this.priority = waiter.priority
    this.arrival = waiter.arrival
    this.weight = waiter.weight
    this.costs = waiter.costs
    this.joinedAt = waiter.joinedAt
    this.#waiter = waiter
  }

  get claim(): Claim {
    return this.#waiter.claim
  }

  ask(): void {}

  receive(): Holdup {
    return this.holdup
  }

  giveBack(): void {}

  revise(): boolean {
    return true
  }

  refuse(reason: Reason): void {
    this.#waiter.refuse(reason)
  }
}
