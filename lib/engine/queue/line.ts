import type { Claim } from '../../algorithms/operation.js'
import type { MaybePromise } from '../../support/maybe-promise.js'
import { monotonicMs, Timer } from '../../support/timers.js'
import type { Reason } from '../events.js'
import type { Order, Ordered } from './order.js'

// Other processes free permits without telling us, so on a shared store the first waiter asks again this often.
const RELEASE_POLL_MS = 25
const RATE_POLL_MS = 250
const MOST_POLLS_PER_MS = 10
const MOST_ASKED_AT_ONCE = 64
const OUTAGE_PATIENCE_MS = 30_000

/** Why the first waiter cannot go yet. */
export interface Holdup {
  readonly reason: Reason | undefined
  /** Negative if only a release can end it. */
  readonly waitMs: number
}

/** A call that waits, as its line sees it. */
export interface Waiting extends Ordered<Waiting> {
  /** Its first claim, which names the caller. */
  readonly claim: Claim
  /** Its share of the queue's limit. */
  readonly weight: number
  readonly joinedAt: number
  readonly isAsking: boolean
  /** How many more like it the last answer left room for. */
  readonly roomBehind: number
  /** Asks the store, and keeps the answer for `receive` or `giveBack`. It never fails. */
  ask(): MaybePromise<void>
  /** Acts on the answer. Returns the holdup if it stays first in this line. */
  receive(): Holdup | undefined
  giveBack(): void
  /** The limits have changed. It is out of the order meanwhile, and returns false if it can never be served. */
  revise(): boolean
  refuse(reason: Reason): void
}

/** What a line needs of its queue. */
export interface LineOwner {
  readonly isShared: boolean
  readonly lineCount: number
  size: number
}

/** Serves one partition's waiters in order, and stops at the first that does not fit. */
export class Line {
  readonly waiters: Order<Waiting>
  weight = 0
  /** Set while a shared store is being asked for the first waiters. */
  round: Promise<void> | undefined
  readonly #owner: LineOwner
  readonly #onEmpty: () => void
  readonly #timer = new Timer(() => this.serve(), true)
  #isServing = false
  #servesAgain = false
  #isServeDue = false
  /** How many waiters to ask a shared store for at once. */
  #groupSize = 1
  #storeDownSince: number | undefined

  constructor(owner: LineOwner, waiters: Order<Waiting>, onEmpty: () => void) {
    this.#owner = owner
    this.waiters = waiters
    this.#onEmpty = onEmpty
  }

  get isStoreDown(): boolean {
    return this.#storeDownSince !== undefined
  }

  add(waiter: Waiting, holdup: Holdup | undefined): void {
    this.#insert(waiter)
    if (this.waiters.first !== waiter) return
    // A release that came while a shared store's refusal was on its way found no line to wake.
    if (this.#owner.isShared || holdup === undefined) this.#serveSoon()
    else this.#sleep(holdup)
  }

  remove(waiter: Waiting): void {
    const wasFirst = this.waiters.first === waiter
    this.#extract(waiter)
    if (this.waiters.first === undefined) {
      this.#timer.stop()
      this.#onEmpty()
    } else if (wasFirst && !waiter.isAsking) {
      // The next one may fit.
      this.#serveSoon()
    }
  }

  serve(): void {
    this.#servesAgain = true
    if (this.#isServing) return
    this.#isServing = true
    while (this.#servesAgain && this.waiters.first !== undefined) {
      this.#servesAgain = false
      const group = this.#nextGroup()
      const asking = group.map((waiter) => waiter.ask())
      if (asking.some((each) => each instanceof Promise)) {
        this.round = Promise.all(asking).then(() => this.#endRound(group))
        return
      }
      this.#deliver(group)
    }
    this.#isServing = false
  }

  revise(): void {
    const waiters = [...this.waiters]
    for (const waiter of waiters) this.#extract(waiter)
    const hopeless = waiters.filter((waiter) => !waiter.revise())
    for (const waiter of waiters) this.#insert(waiter)
    for (const waiter of hopeless) waiter.refuse('too-costly')
    this.serve()
  }

  #insert(waiter: Waiting): void {
    this.waiters.add(waiter)
    this.weight += waiter.weight
    this.#owner.size++
  }

  #extract(waiter: Waiting): void {
    this.waiters.remove(waiter)
    this.weight -= waiter.weight
    this.#owner.size--
  }

  /** Many waiters often leave together, so ask once when they have. */
  #serveSoon(): void {
    if (this.#isServeDue) return
    this.#isServeDue = true
    queueMicrotask(() => {
      this.#isServeDue = false
      this.serve()
    })
  }

  /** Asks again when the holdup may have ended. */
  #sleep({ reason, waitMs }: Holdup): void {
    let delayMs = waitMs < 0 ? Infinity : waitMs
    if (this.#owner.isShared) {
      const pollMs = waitMs < 0 && reason === 'limit' ? RELEASE_POLL_MS : RATE_POLL_MS
      delayMs = Math.min(delayMs, Math.max(pollMs, this.#owner.lineCount / MOST_POLLS_PER_MS))
    }
    if (delayMs === Infinity || this.waiters.first === undefined) this.#timer.stop()
    else this.#timer.start(delayMs)
  }

  #nextGroup(): Waiting[] {
    if (this.#groupSize === 1) return [this.waiters.first!]
    const group: Waiting[] = []
    for (const waiter of this.waiters) if (group.push(waiter) === this.#groupSize) break
    return group
  }

  #endRound(group: readonly Waiting[]): void {
    this.round = undefined
    this.#deliver(group)
    this.#isServing = false
    if (this.#servesAgain) this.serve()
  }

  /** If a waiter stays, those behind it give back what they got, as nobody may overtake. */
  #deliver(group: readonly Waiting[]): void {
    let holdup: Holdup | undefined
    for (const waiter of group) {
      if (holdup === undefined) holdup = waiter.receive()
      else waiter.giveBack()
    }
    if (this.#owner.isShared) {
      this.#groupSize = holdup === undefined ? Math.min(group.at(-1)!.roomBehind, MOST_ASKED_AT_ONCE) || 1 : 1
      this.#watchOutage(holdup?.reason === 'store-unavailable')
    }
    if (holdup === undefined) this.#servesAgain = true
    else this.#sleep(holdup)
  }

  #watchOutage(isDown: boolean): void {
    const now = monotonicMs()
    this.#storeDownSince = isDown ? (this.#storeDownSince ?? now) : undefined
    if (this.#storeDownSince === undefined || now - this.#storeDownSince < OUTAGE_PATIENCE_MS) return
    for (const waiter of [...this.waiters]) {
      if (now - waiter.joinedAt >= OUTAGE_PATIENCE_MS) waiter.refuse('store-unavailable')
    }
  }
}
