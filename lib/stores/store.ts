import { channel } from 'node:diagnostics_channel'
import type { Amendment, Claim } from '../algorithms/claim.js'
import type { MaybePromise } from '../support/maybe-promise.js'
import type { Unsubscribe } from '../support/shared-listener.js'

export type StoreEvent = { state: 'down'; error: Error } | { state: 'up' } | { state: 'full'; maxKeys: number }

export interface StoreStats {
  keys: number
  evicted: number
}

/**
 * Where counters live. A store owns the clock, and writes its answers into the claims that it is given.
 * It applies calls on one partition in order. When it cannot answer it rejects, within a deadline of its own,
 * and then leaves the claims alone.
 */
export interface Store {
  /** Other processes use these counters too. A store that is not shared answers without a promise. */
  readonly shared: boolean
  /** Charges every allowed claim, or none if one refuses. No two claims name the same partition of one rule. */
  take(claims: readonly Claim[]): MaybePromise<void>
  /** Answers as `take` does, but charges nothing. */
  peek(claims: readonly Claim[]): MaybePromise<void>
  /** `charge` and `release` write a new receipt and generation into the claim. */
  amend(claim: Claim, amendment: Amendment, amount: number): MaybePromise<void>
  watch(listener: (event: StoreEvent) => void): Unsubscribe
  stats?(): StoreStats
}

const storeChannel = channel('fastify-rate-policies:store')

/** Tells a store's watchers, and the diagnostics channel, of changes in its state. */
export class StoreEvents {
  readonly #listeners = new Set<(event: StoreEvent) => void>()
  #last: StoreEvent | undefined

  watch(listener: (event: StoreEvent) => void): Unsubscribe {
    this.#listeners.add(listener)
    if (this.#last?.state === 'down') listener(this.#last)
    return () => this.#listeners.delete(listener)
  }

  emit(event: StoreEvent): void {
    if (event.state === this.#last?.state) return
    this.#last = event
    storeChannel.publish(event)
    for (const listener of this.#listeners) listener(event)
  }
}
