import { neverFits, UNKNOWN_WAIT } from '../algorithms/claim.js'
import { onAbort, throwIfAborted } from '../support/abort.js'
import { ignore, type MaybePromise } from '../support/maybe-promise.js'
import type { Unsubscribe } from '../support/shared-listener.js'
import { monotonicMs, Timer } from '../support/timers.js'
import { type Charge, type Charges, isOurFault, isRefused, type Reason } from './charge.js'
import type { Ledger } from './ledger.js'
import type { Line } from './line.js'
import { markAhead, refusalToWaitFor, renew, type Ticket } from './ticket.js'
import type { WaitQueue } from './wait-queue.js'
import type { Turn } from './waiter-list.js'

/** A call that waits. It holds no permits and stands in one line: that of a limit which refused it. */
export class Waiter implements Turn {
  priority = 0
  order = 0
  previous: Waiter | undefined = undefined
  next: Waiter | undefined = undefined
  /** Its share of the queue's limit. */
  weight = 0
  /** The permits it waits for, by each policy's queueIndex. */
  costs: number[] = []
  joinedAt = 0
  isAsking = false
  private readonly ledger: Ledger
  private readonly ticket: Ticket
  private charges: Charges
  /** Undefined once it has been answered. */
  private line: Line | undefined = undefined
  private isOverdue = false
  private deadline: Timer | undefined = undefined
  private stopWatching: Unsubscribe | undefined = undefined
  private resolve: (answer: MaybePromise<Charges>) => void = ignore
  private reject: (reason: unknown) => void = ignore

  constructor(charges: Charges, ticket: Ticket) {
    this.ledger = charges[0]!.policy.ledger
    this.charges = charges
    this.ticket = ticket
  }

  /** `isStale`: more waiters are ahead than the refusal's wait allows for. */
  arrive(refusal: Charge, isStale: boolean): MaybePromise<Charges> {
    const ticket = this.ticket
    const queue = refusal.policy.queue!
    throwIfAborted(ticket.signal)
    const maxWaitMs = ticket.maxWaitMs ?? queue.maxWaitMs
    // For a call that comes back, `ahead` also counts those behind it, so its wait is no lower bound.
    const isHopeless = refusal.waitMs > maxWaitMs && !(ticket.returning && refusal.ahead > 0)
    const reason = this.obstacle(refusal) ?? (isHopeless ? 'queue-timeout' : undefined)
    if (reason !== undefined) {
      if (this.blocks(refusal, reason) || isStale || reason === 'closed') return this.explain(queue, reason)
      refusal.reason = reason
      return this.charges
    }
    if (ticket.surrender) this.charges = [...ticket.surrender(), ...this.charges]
    this.joinedAt = monotonicMs()
    return new Promise((resolve, reject) => {
      this.resolve = resolve
      this.reject = reject
      if (maxWaitMs !== Infinity) this.deadline = new Timer(() => this.onDeadline(), true).start(maxWaitMs)
      const { signal } = ticket
      if (signal) this.stopWatching = onAbort(signal, () => this.cancel(signal.reason))
      else this.stopWatching = ticket.watch?.(() => this.cancel(undefined))
      // Last, as joining a newest-first line can refuse the waiter itself.
      this.join(refusal)
      if (isStale && maxWaitMs !== Infinity && refusal.waitMs >= 0) this.checkDeadline(refusal, maxWaitMs)
    })
  }

  ask(): MaybePromise<Charges> {
    this.isAsking = true
    const charges = renew(this.charges, this.ticket)
    markAhead(charges, this.ticket, this.line!.queue)
    return this.ledger.take(charges, () => charges)
  }

  /** Returns the refusal if the waiter stays first in its line. */
  receive(charges: Charges): Charge | undefined {
    const { signal } = this.ticket
    if (signal?.aborted) this.cancel(signal.reason)
    const line = this.line
    if (line === undefined) {
      this.giveBack(charges)
      return undefined
    }
    this.charges = charges
    const refusal = refusalToWaitFor(charges, line.queue)
    const stays = refusal?.policy.queue === line.queue
    if (refusal === undefined) this.answer(isRefused(charges) ? 'refused' : 'allowed')
    else if (this.isOverdue) this.timeOut()
    else if (!stays) this.move(refusal)
    this.isAsking = false
    return stays && this.line !== undefined ? refusal : undefined
  }

  giveBack(charges: Charges): void {
    this.isAsking = false
    this.ledger.refundAll(charges)
    if (this.isOverdue) this.timeOut()
  }

  revise(): void {
    const line = this.line
    if (line === undefined) return
    this.charges = renew(this.charges, this.ticket)
    const tooCostly = this.charges.find((charge) => neverFits(charge) && !charge.rule.shadow)
    if (tooCostly !== undefined) {
      tooCostly.refuse('too-costly')
      this.answer('too-costly')
    } else {
      line.waiters.reweigh(this, () => this.weigh(line.queue))
    }
  }

  refuse(reason: Reason, queue: WaitQueue | undefined = this.line?.queue): void {
    if (queue === undefined) return
    this.leave(reason)
    this.resolve(this.explain(queue, reason))
  }

  private obstacle(refusal: Charge): Reason | undefined {
    const queue = refusal.policy.queue!
    if (queue.closed) return 'closed'
    if (this.ticket.returning || queue.hasRoomFor(queue.firstOf(this.charges))) return undefined
    return refusal.reason === 'store-unavailable' ? refusal.reason : 'queue-full'
  }

  private blocks(refusal: Charge, reason: Reason): boolean {
    if (reason !== 'queue-full' || refusal.policy.blocksOn !== 'queue' || refusal.policy.blockMs === 0) return false
    this.ledger.command(refusal.again(), 'block', refusal.policy.blockMs).catch(ignore)
    return true
  }

  private join(refusal: Charge): void {
    const queue = refusal.policy.queue!
    const line = queue.open(queue.firstOf(this.charges))
    const { priority, order } = queue.turnOf(this.ticket)
    this.priority = priority
    this.order = order
    this.weigh(queue)
    this.line = line
    line.add(this, refusal)
    while (queue.newestFirst && line.waiters.weight > queue.limit) line.waiters.last!.refuse('queue-full')
  }

  private weigh(queue: WaitQueue): void {
    this.costs = []
    for (const charge of this.charges) {
      if (charge.policy.queue !== queue) continue
      this.costs[charge.policy.queueIndex] = charge.cost
      this.weight = queue.weightOf(charge)
    }
  }

  /** Waiting on in its own line would hold up callers that the other limit does not touch. */
  private move(refusal: Charge): void {
    const reason = this.obstacle(refusal)
    if (reason !== undefined) {
      this.refuse(reason, refusal.policy.queue)
      return
    }
    this.line!.remove(this)
    this.join(refusal)
  }

  private checkDeadline(refusal: Charge, maxWaitMs: number): void {
    const probe = refusal.again()
    probe.ahead = refusal.ahead
    this.ledger.peek([probe], () => probe.waitMs > maxWaitMs && this.refuse('queue-timeout'))
  }

  private onDeadline(): void {
    // Permits that come free at the very deadline are still in time.
    this.line?.serve()
    if (this.isAsking) this.isOverdue = true
    else this.timeOut()
  }

  private timeOut(): void {
    this.refuse(this.line?.isStoreDown ? 'store-unavailable' : 'queue-timeout')
  }

  /** The charges of a refusal by the queue, with the wait of a caller who would come now. */
  private explain(queue: WaitQueue, reason: Reason): MaybePromise<Charges> {
    const charges = renew(this.charges, this.ticket)
    const own = charges.filter(({ policy }) => policy.queue === queue)
    if (isOurFault(reason)) {
      own[0]!.refuse(reason)
      return charges
    }
    markAhead(charges, { order: Infinity, priority: this.ticket.priority })
    return this.ledger.peek(charges, () => {
      const refusing = own.filter((charge) => charge.refuses)
      for (const charge of refusing.length > 0 ? refusing : [own[0]!]) {
        if (charge.reason === undefined) charge.waitMs = charge.rule.windowMs > 0 ? 0 : UNKNOWN_WAIT
        charge.reason = reason
      }
      return charges
    })
  }

  private answer(result: string): void {
    this.leave(result)
    this.resolve(this.charges)
  }

  private cancel(reason: unknown): void {
    this.leave('cancelled')
    this.reject(reason)
  }

  private leave(result: string): void {
    const line = this.line
    if (line === undefined) return
    this.line = undefined
    line.remove(this)
    this.deadline?.stop()
    this.stopWatching?.()
    this.ledger.metrics?.waitEnded(line.queue, this.joinedAt, result)
  }
}
