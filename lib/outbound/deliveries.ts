import type { Charge } from '../limiter/charge.js'
import type { Ledger } from '../limiter/ledger.js'
import { LoopClock, Timer } from '../support/timers.js'

const TICK_MS = 5

/** A running call, while the provider may not have seen it. */
export interface Delivery {
  readonly charges: readonly Charge[]
  readonly dueAt: number
  previous: Delivery | undefined
  next: Delivery | undefined
}

/** Starts the time of a call's permits when the provider has seen it: at its end, or after the delivery time. */
export class Deliveries {
  readonly #ledger: Ledger
  readonly #deliveryMs: number
  readonly #clock = new LoopClock(TICK_MS, (now) => this.#deliverDue(now))
  // A list, oldest first: a Set would cost as much again as the rest of a call.
  #first: Delivery | undefined
  #last: Delivery | undefined

  constructor(ledger: Ledger, deliveryMs: number) {
    this.#ledger = ledger
    this.#deliveryMs = deliveryMs
  }

  begin(charges: readonly Charge[]): Delivery {
    const dueAt = this.#clock.latest() + this.#deliveryMs
    const delivery: Delivery = { charges, dueAt, previous: this.#last, next: undefined }
    if (this.#last === undefined) this.#first = delivery
    else this.#last.next = delivery
    this.#last = delivery
    return delivery
  }

  /** The call has ended. That frees its concurrency permits too, or the end of its `tail` does. */
  end(delivery: Delivery, tail: Promise<void> | undefined): void {
    this.#unlink(delivery)
    for (const charge of delivery.charges) {
      if (tail === undefined || charge.rule.windowMs > 0 || charge.status !== 'held') {
        this.#ledger.release(charge)
      } else {
        const deadline = new Timer(() => this.#ledger.release(charge)).start(charge.policy.maxHoldMs)
        tail.then(() => {
          deadline.stop()
          this.#ledger.release(charge)
        })
      }
    }
  }

  #deliverDue(now: number): boolean {
    for (let due = this.#first; due !== undefined && due.dueAt <= now; due = this.#first) {
      this.#unlink(due)
      for (const charge of due.charges) if (charge.rule.windowMs > 0) this.#ledger.release(charge)
    }
    return this.#first !== undefined
  }

  #unlink(delivery: Delivery): void {
    const { previous, next } = delivery
    if (previous === undefined && this.#first !== delivery) return
    if (previous === undefined) this.#first = next
    else previous.next = next
    if (next === undefined) this.#last = previous
    else next.previous = previous
    delivery.previous = delivery.next = undefined
  }
}
