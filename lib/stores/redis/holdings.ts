import { randomInt } from 'node:crypto'
import { type Claim, copyClaim } from '../../algorithms/claim.js'
import { Timer } from '../../support/timers.js'

const RENEWALS_PER_LEASE = 3

/**
 * The permits that this process holds under one lease time, and their renewal. Permits taken between two renewals
 * share a holder, which keeps Redis's record short. A holder takes no permits after that, so if a release is ever
 * lost, it lapses with its holder.
 */
export class Holdings {
  holder = newHolder()
  readonly #byKey = new Map<string, Map<number, { claim: Claim; permits: number }>>()
  readonly #intervalMs: number
  readonly #timer = new Timer(() => this.renewAll())
  readonly #renew: (claim: Claim, permits: number) => void

  constructor(leaseMs: number, renew: (claim: Claim, permits: number) => void) {
    this.#intervalMs = leaseMs / RENEWALS_PER_LEASE
    this.#renew = renew
  }

  add(key: string, claim: Claim): void {
    const holders = this.#byKey.get(key) ?? new Map<number, { claim: Claim; permits: number }>()
    const holding = holders.get(claim.holder) ?? { claim: copyClaim(claim), permits: 0 }
    holding.permits += claim.cost
    this.#byKey.set(key, holders.set(claim.holder, holding))
    if (!this.#timer.running) this.#timer.start(this.#intervalMs)
  }

  remove(key: string, claim: Claim): void {
    const holders = this.#byKey.get(key)
    const holding = holders?.get(claim.holder)
    if (holders === undefined || holding === undefined) return
    holding.permits -= claim.cost
    if (holding.permits === 0) holders.delete(claim.holder)
    if (holders.size === 0) this.#byKey.delete(key)
  }

  /** After a reset, the older permits are not renewed, and their release must not free newer ones. */
  forget(key: string): void {
    this.#byKey.delete(key)
    this.holder = newHolder()
  }

  renewAll(): void {
    this.holder = newHolder()
    for (const holders of this.#byKey.values()) {
      for (const { claim, permits } of holders.values()) this.#renew(claim, permits)
    }
    if (this.#byKey.size > 0) this.#timer.start(this.#intervalMs)
  }
}

function newHolder(): number {
  return randomInt(1, 2 ** 48)
}
