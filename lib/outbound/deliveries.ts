import type { Charges } from '../engine/charge.js'
import { type Linked, LinkedList } from '../support/linked-list.js'
import { LoopClock } from '../support/timers.js'

const TICK_MS = 5

/** A running call, while the provider may not have seen it. */
export interface Delivery extends Linked<Delivery> {
  readonly charges: Charges
  readonly dueAt: number
}

/** Starts the time of a call's permits when the provider has seen it: at its end, or after the delivery time. */
export class Deliveries {
  readonly #deliveryMs: number
  readonly #clock = new LoopClock(TICK_MS, (now) => this.#deliverDue(now))
  /** Oldest first. */
  readonly #underWay = new LinkedList<Delivery>()

  constructor(deliveryMs: number) {
    this.#deliveryMs = deliveryMs
  }

  /** A `maxHold` that was given also ends the permits of a call that never settles. */
  begin(charges: Charges): Delivery {
    const dueAt = Math.ceil(this.#clock.latest()) + this.#deliveryMs
    const delivery = { charges, dueAt, previous: undefined, next: undefined }
    this.#underWay.insertAfter(this.#underWay.last, delivery)
    for (const charge of charges) if (charge.policy.spec.maxHold !== undefined) charge.limitHold()
    return delivery
  }

  /** The call has ended. That frees its concurrency permits too, or the end of its `tail` does. */
  end(delivery: Delivery, tail: Promise<void> | undefined): void {
    if (this.#underWay.has(delivery)) this.#underWay.remove(delivery)
    for (const charge of delivery.charges) {
      if (tail === undefined || !charge.policy.isConcurrency) {
        charge.release()
      } else {
        charge.limitHold()
        tail.then(() => charge.release())
      }
    }
  }

  #deliverDue(now: number): boolean {
    for (let due = this.#underWay.first; due !== undefined && due.dueAt <= now; due = this.#underWay.first) {
      this.#underWay.remove(due)
      for (const charge of due.charges) if (!charge.policy.isConcurrency) charge.release()
    }
    return this.#underWay.first !== undefined
  }
}
