import type { Charges } from '../engine/charge.js'
import type { Ledger } from '../engine/ledger.js'
import { LoopClock, Timer } from '../support/timers.js'

const TICK_MS = 5

/** A running call, while the provider may not have seen it. Deliveries form a ring: a Set would double a call's cost. */
export class Delivery {
  readonly charges: Charges
  readonly dueAt: number
  previous: Delivery = this
  next: Delivery = this

  constructor(charges: Charges, dueAt: number) {
    this.charges = charges
    this.dueAt = dueAt
  }

  linkBefore(next: Delivery): this {
    this.previous = next.previous
    this.next = next
    next.previous.next = this
    next.previous = this
    return this
  }

  unlink(): void {
    this.previous.next = this.next
    this.next.previous = this.previous
    this.previous = this.next = this
  }
}

/** Starts the time of a call's permits when the provider has seen it: at its end, or after the delivery time. */
export class Deliveries {
  readonly #ledger: Ledger
  readonly #deliveryMs: number
  readonly #clock = new LoopClock(TICK_MS, (now) => this.#deliverDue(now))
  /** Comes after the newest and before the oldest. */
  readonly #end = new Delivery([], 0)

  constructor(ledger: Ledger, deliveryMs: number) {
    this.#ledger = ledger
    this.#deliveryMs = deliveryMs
  }

  begin(charges: Charges): Delivery {
    return new Delivery(charges, Math.ceil(this.#clock.latest()) + this.#deliveryMs).linkBefore(this.#end)
  }

  /** The call has ended. That frees its concurrency permits too, or the end of its `tail` does. */
  end(delivery: Delivery, tail: Promise<void> | undefined): void {
    delivery.unlink()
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
    for (let due = this.#end.next; due !== this.#end && due.dueAt <= now; due = this.#end.next) {
      due.unlink()
      for (const charge of due.charges) if (charge.rule.windowMs > 0) this.#ledger.release(charge)
    }
    return this.#end.next !== this.#end
  }
}
