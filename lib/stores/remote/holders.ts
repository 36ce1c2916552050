import { randomInt } from 'node:crypto'
import { type Amendment, type Claim, type Holder, partitionOf } from '../../algorithms/operation.js'
import type { Rule } from '../../algorithms/rule.js'
import { Timer } from '../../support/timers.js'
import { ownCopy } from './own-copy.js'

const RENEWALS_PER_LEASE = 3

interface Hold {
  readonly claim: Claim
  permits: number
}

/**
 * The permits that this process holds on a shared store, and their renewal. Permits taken between two renewals share
 * a holder, which keeps the store's record short. A holder takes no permits after that, so if a release is ever lost,
 * it lapses with its holder.
 */
export class Holders {
  readonly #defaultLeaseMs: number
  readonly #send: (renewal: Amendment) => void
  /** By lease time: the holder of new permits, and the timer that renews all permits with that lease time. */
  readonly #current = new Map<number, Holder>()
  readonly #timers = new Map<number, Timer>()
  readonly #byPartition = new Map<string, Map<Holder, Hold>>()

  constructor(defaultLeaseMs: number, send: (renewal: Amendment) => void) {
    this.#defaultLeaseMs = defaultLeaseMs
    this.#send = send
  }

  holderFor(rule: Rule): Holder {
    const leaseMs = rule.leaseMs || this.#defaultLeaseMs
    if (!this.#current.has(leaseMs)) this.#current.set(leaseMs, { id: randomInt(1, 2 ** 48), leaseMs })
    return this.#current.get(leaseMs)!
  }

  add(claim: Claim, holder: Holder): void {
    const copy = ownCopy(claim)
    const partition = partitionOf(copy)
    const holds = this.#byPartition.get(partition) ?? new Map<Holder, Hold>()
    const hold = holds.get(holder) ?? { claim: copy, permits: 0 }
    hold.permits += claim.cost
    this.#byPartition.set(partition, holds.set(holder, hold))
    this.#renewLater(holder.leaseMs)
  }

  /** Returns false if a reset has already ended the hold. */
  remove(claim: Claim, holder: Holder): boolean {
    const partition = partitionOf(claim)
    const holds = this.#byPartition.get(partition)
    const hold = holds?.get(holder)
    if (holds === undefined || hold === undefined) return false
    hold.permits -= claim.cost
    // Below 0 if a reset forgot these permits, and a take that was on its way then has added others.
    if (hold.permits <= 0) holds.delete(holder)
    if (holds.size === 0) this.#byPartition.delete(partition)
    return true
  }

  /** After a reset, the older permits are not renewed, and their release must not free newer ones. */
  forget(claim: Claim): void {
    this.#byPartition.delete(partitionOf(claim))
    this.#current.clear()
  }

  renewAll(): void {
    for (const leaseMs of [...this.#timers.keys()]) this.#renew(leaseMs)
  }

  #renewLater(leaseMs: number): void {
    if (this.#timers.has(leaseMs)) return
    this.#timers.set(leaseMs, new Timer(() => this.#renew(leaseMs)).start(leaseMs / RENEWALS_PER_LEASE))
  }

  #renew(leaseMs: number): void {
    this.#timers.get(leaseMs)!.stop()
    this.#timers.delete(leaseMs)
    this.#current.delete(leaseMs)
    for (const holds of this.#byPartition.values()) {
      for (const [holder, { claim, permits }] of holds) {
        if (holder.leaseMs !== leaseMs) continue
        this.#send({ kind: 'renew', claims: [claim], amount: permits })
        this.#renewLater(leaseMs)
      }
    }
  }
}
