/// <reference lib="esnext.disposable" preserve="true" />

import type { Result } from '../algorithms/operation.js'
import { InvalidOption, show, UnknownName } from '../options/errors.js'
import { type PartitionKey, publicKey } from '../options/key.js'
import { isRecord, readAmount } from '../options/validate.js'
import { eachOf } from '../support/maybe-promise.js'
import { Charge, type Charges, leadOf, refundAll } from './charge.js'
import type { Reason } from './events.js'
import { PolicyClaim } from './policy.js'

/** What a policy answered. With several, it is the refusing or the tightest one. */
export interface Decision<Key = PartitionKey> {
  readonly allowed: boolean
  readonly policy: string
  /** The partition, as the limiter's methods take it. */
  readonly key: Key
  readonly max: number
  /** Permits spent or held, debt included. */
  readonly used: number
  readonly remaining: number
  /** Until the whole quota is back. */
  readonly resetMs: number
  /** Undefined if allowed, or if no wait is known to help. */
  readonly retryAfterMs: number | undefined
  readonly reason: Reason | undefined
}

/** On a shared store each method returns a promise that never rejects and need not be awaited. */
export interface Lease<Key = PartitionKey> extends Decision<Key>, Disposable {
  /** Frees concurrency permits. */
  release(): void | Promise<void>
  /** Undoes the charge in every policy. */
  refund(): void | Promise<void>
  /** Corrects the charge to the real cost so far, into debt if need be. With several policies, give costs by name. */
  settle(cost: number | Readonly<Record<string, number>>): void | Promise<void>
}

export class ChargedLease implements Lease {
  readonly allowed: boolean
  readonly policy: string
  readonly key: PartitionKey
  readonly max: number
  readonly used: number
  readonly remaining: number
  readonly resetMs: number
  readonly retryAfterMs: number | undefined
  readonly reason: Reason | undefined
  /** The charges, or what it takes to make the only one. Most leases are never asked to do anything. */
  #source: Charges | PolicyClaim
  readonly #result: Result

  constructor(claim: PolicyClaim, result: Result, refusal: Charge | undefined, charges: Charges | undefined) {
    this.allowed = refusal === undefined
    this.policy = claim.policy.name
    this.key = publicKey(claim.space, claim.key)
    this.max = claim.policy.pool?.limit ?? claim.max
    this.used = result.used + result.held
    this.remaining = result.remaining
    this.resetMs = Math.max(result.emptyMs, result.blockedMs)
    this.retryAfterMs = refusal?.retryAfterMs
    this.reason = refusal?.reason
    this.#source = charges ?? claim
    this.#result = result
  }

  static of(charges: Charges): ChargedLease {
    const lead = leadOf(charges)
    return new ChargedLease(lead.claim, lead.result, lead.refuses ? lead : undefined, charges)
  }

  get #charges(): Charges {
    if (this.#source instanceof PolicyClaim) this.#source = [new Charge(this.#source, this.#result, true)]
    return this.#source
  }

  release(): void | Promise<void> {
    return eachOf(this.#charges, (charge) => (charge.policy.isConcurrency ? charge.release() : undefined))
  }

  refund(): void | Promise<void> {
    return refundAll(this.#charges)
  }

  settle(cost: number | Readonly<Record<string, number>>): void | Promise<void> {
    const timed = this.#charges.filter(({ policy }) => !policy.isInternal && !policy.isConcurrency)
    // Adding a shadow policy must not break a route.
    const enforced = timed.length > 1 ? timed.filter(({ claim }) => !claim.rule.shadow) : timed
    if (!isRecord(cost)) {
      const amount = readAmount(cost, 'settle', 'the cost')
      if (enforced.length < 2) return enforced[0]?.settle(amount)
      const names = enforced.map(({ policy }) => policy.name).join(', ')
      throw new InvalidOption('settle', `several policies apply (${names}), so give costs by name`)
    }
    // All is checked before anything is changed. A policy that skipped this call has nothing to settle.
    const changes = Object.entries(cost).map(([name, value]) => {
      const { names } = this.#charges[0]!.policy.engine
      if (!names.has(name)) throw new UnknownName('settle', 'policy or limit', show(name), [...names].join(', '))
      return {
        charge: timed.find(({ policy }) => policy.name === name),
        amount: readAmount(value, 'settle', `cost.${name}`)
      }
    })
    return eachOf(changes, ({ charge, amount }) => charge?.settle(amount))
  }

  [Symbol.dispose](): void {
    this.release()
  }
}
