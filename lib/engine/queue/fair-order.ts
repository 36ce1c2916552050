import type { Claim } from '../../algorithms/operation.js'
import { Heap } from '../../support/heap.js'
import { LinkedList } from '../../support/linked-list.js'
import type { Order, Ordered } from './order.js'
import type { Share, Shares } from './shares.js'

type Item<Self> = Ordered<Self> & { readonly claim: Claim }

/** One caller's waiters, oldest first. */
class CallerWaiters<Waiter extends Item<Waiter>> extends LinkedList<Waiter> {
  readonly share: Share
  /** Breaks ties between callers. */
  readonly arrival: number
  count = 0
  heapIndex = -1

  constructor(share: Share, arrival: number) {
    super()
    this.share = share
    this.arrival = arrival
  }

  get demand(): number {
    return (this.count * (this.share.expectedMs ?? 1)) / this.share.weight
  }
}

/** The caller who has had the least time in service goes first, and the one who asks for the most is refused first. */
export class FairOrder<Waiter extends Item<Waiter>> implements Order<Waiter> {
  readonly #shares: Shares
  readonly #byShare = new Map<Share, CallerWaiters<Waiter>>()
  readonly #byWaiter = new Map<Waiter, CallerWaiters<Waiter>>()
  readonly #callers = new Heap<CallerWaiters<Waiter>>(
    (a, b) => (a.share.used - b.share.used || a.arrival - b.arrival) < 0
  )
  /** Compared at each arrival only, so a caller who has stopped asking may have more. Its calls time out. */
  #greediest: CallerWaiters<Waiter> | undefined

  constructor(shares: Shares) {
    this.#shares = shares
  }

  /** Some of a noisy caller's calls will be refused anyway. Its newest are the likeliest to be answered in time. */
  get first(): Waiter | undefined {
    const caller = this.#callers.first
    return caller?.share.isNoisy ? caller.last : caller?.first
  }

  get last(): Waiter | undefined {
    return this.#greediest?.first ?? this.first
  }

  get firstShare(): Share | undefined {
    return this.#callers.first?.share
  }

  get callerCount(): number {
    return this.#byShare.size
  }

  /** In no particular order. */
  [Symbol.iterator](): Iterator<Waiter> {
    return this.#byWaiter.keys()
  }

  add(waiter: Waiter): void {
    const share = this.#shares.of(waiter.claim)
    let caller = this.#byShare.get(share)
    if (caller === undefined) {
      caller = new CallerWaiters<Waiter>(share, waiter.arrival)
      this.#byShare.set(share, caller)
      this.#callers.add(caller)
      this.#shares.pin(share)
    }
    caller.insertAfter(caller.last, waiter)
    caller.count++
    this.#byWaiter.set(waiter, caller)
    if (caller.demand >= (this.#greediest?.demand ?? 0)) this.#greediest = caller
  }

  remove(waiter: Waiter): void {
    const caller = this.#byWaiter.get(waiter)!
    this.#byWaiter.delete(waiter)
    caller.remove(waiter)
    if (--caller.count > 0) return
    caller.share.isNoisy = false
    this.#byShare.delete(caller.share)
    this.#callers.remove(caller)
    this.#shares.unpin(caller.share)
  }

  /** In a bad moment anyone may be refused, so that alone makes nobody noisy. */
  noteRefusal(share: Share): void {
    const caller = this.#byShare.get(share)
    if (caller !== undefined) share.isNoisy ||= caller.demand >= this.#greediest!.demand / 4
  }

  has(share: Share): boolean {
    return this.#byShare.has(share)
  }

  /** The share's time in service has changed. */
  update(share: Share): void {
    const caller = this.#byShare.get(share)
    if (caller !== undefined) this.#callers.update(caller)
  }

  /** This order goes by caller, which a turn does not name. The pool asks for `firstShare` instead. */
  hasAhead(): boolean {
    return false
  }

  costAhead(): number {
    return 0
  }
}
