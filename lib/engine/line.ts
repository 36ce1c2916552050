import { monotonicMs, Timer } from '../support/timers.js'
import { type Charge, type Charges, isRefused } from './charge.js'
import type { WaitQueue } from './wait-queue.js'
import type { Waiter } from './waiter.js'
import { WaiterList } from './waiter-list.js'

// Other processes free permits without telling us, so on a shared store the first waiter asks again this often.
const CONCURRENCY_POLL_MS = 25
const RATE_POLL_MS = 250
const MOST_POLLS_PER_MS = 10
const MOST_ASKED_AT_ONCE = 64
const OUTAGE_PATIENCE_MS = 30_000

/** Serves one partition's waiters in order, and stops at the first that does not fit. */
export class Line {
  readonly queue: WaitQueue
  readonly waiters = new WaiterList()
  readonly #id: string
  readonly #timer = new Timer(() => this.serve(), true)
  /** Set while a shared store is being asked for the first waiters. */
  round: Promise<void> | undefined
  #serving = false
  #servesAgain = false
  #wakeIsDue = false
  /** How many waiters the last answer left room for. A shared store is asked for that many at once. */
  #room = 1
  #downSince: number | undefined

  constructor(queue: WaitQueue, id: string) {
    this.queue = queue
    this.#id = id
  }

  add(waiter: Waiter, refusal: Charge): void {
    this.waiters.add(waiter)
    this.queue.size++
    if (this.waiters.first !== waiter) return
    // A release that came while a shared store's refusal was on its way found no line to wake.
    if (this.queue.ledger.store.shared) this.#serveSoon()
    else this.#sleep(refusal)
  }

  remove(waiter: Waiter): void {
    const wasFirst = this.waiters.first === waiter
    this.waiters.remove(waiter)
    this.queue.size--
    if (this.waiters.first === undefined) {
      this.#timer.stop()
      this.queue.forget(this.#id)
    } else if (wasFirst && !waiter.isAsking) {
      // The next one may fit.
      this.#serveSoon()
    }
  }

  /** Many waiters often leave together, so ask once when they have. */
  #serveSoon(): void {
    if (this.#wakeIsDue) return
    this.#wakeIsDue = true
    queueMicrotask(() => {
      this.#wakeIsDue = false
      this.serve()
    })
  }

  /** Asks again when the refusal of the first waiter may have ended. */
  #sleep(refusal: Charge): void {
    let delayMs = refusal.waitMs < 0 ? Infinity : refusal.waitMs
    if (this.queue.ledger.store.shared) {
      const pollMs = refusal.rule.windowMs === 0 && refusal.reason === 'limit' ? CONCURRENCY_POLL_MS : RATE_POLL_MS
      delayMs = Math.min(delayMs, Math.max(pollMs, this.queue.lines.size / MOST_POLLS_PER_MS))
    }
    if (delayMs === Infinity || this.waiters.first === undefined) this.#timer.stop()
    else this.#timer.start(delayMs)
  }

  serve(): void {
    this.#servesAgain = true
    if (this.#serving) return
    this.#serving = true
    while (this.#servesAgain && this.waiters.first !== undefined) {
      this.#servesAgain = false
      const group = this.#nextGroup()
      const answers = group.map((waiter) => waiter.ask())
      if (answers.some((answer) => answer instanceof Promise)) {
        this.round = Promise.all(answers).then((charges) => {
          this.round = undefined
          this.#deliver(group, charges)
          this.#serving = false
          if (this.#servesAgain) this.serve()
        })
        return
      }
      this.#deliver(group, answers as Charges[])
    }
    this.#serving = false
  }

  revise(): void {
    for (const waiter of [...this.waiters]) waiter.revise()
    this.serve()
  }

  #nextGroup(): Waiter[] {
    const group = [this.waiters.first!]
    for (let next = group[0]!.next; next !== undefined && group.length < this.#room; next = next.next) group.push(next)
    return group
  }

  /** If a waiter stays, those behind it give back what they got, as nobody may overtake. */
  #deliver(group: readonly Waiter[], answers: readonly Charges[]): void {
    let refusal: Charge | undefined
    for (let index = 0; index < group.length; index++) {
      const waiter = group[index]!
      const charges = answers[index]!
      if (refusal === undefined) refusal = waiter.receive(charges)
      else waiter.giveBack(charges)
    }
    const last = answers[answers.length - 1]!
    if (this.queue.ledger.store.shared) {
      const fits = last.map(({ cost, remaining }) => (cost > 0 ? Math.floor(remaining / cost) : Infinity))
      this.#room = refusal !== undefined || isRefused(last) ? 1 : Math.min(...fits, MOST_ASKED_AT_ONCE)
      this.#watchOutage(refusal?.reason === 'store-unavailable')
    }
    if (refusal === undefined) this.#servesAgain = true
    else this.#sleep(refusal)
  }

  get isStoreDown(): boolean {
    return this.#downSince !== undefined
  }

  #watchOutage(isDown: boolean): void {
    const now = monotonicMs()
    this.#downSince = isDown ? (this.#downSince ?? now) : undefined
    if (this.#downSince === undefined || now - this.#downSince < OUTAGE_PATIENCE_MS) return
    for (const waiter of [...this.waiters]) {
      if (now - waiter.joinedAt >= OUTAGE_PATIENCE_MS) waiter.refuse('store-unavailable')
    }
  }
}
