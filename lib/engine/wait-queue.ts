import type { Charge, Charges } from './charge.js'
import type { Ledger } from './ledger.js'
import { Line } from './line.js'
import type { Ticket } from './ticket.js'
import type { Turn } from './waiter-list.js'

export interface QueueOptions {
  limit: number
  order?: 'oldest-first' | 'newest-first'
  maxWait?: number
}

const DEFAULT_MAX_WAIT_MS = 30_000
const WAITERS_OVER_ALL_PARTITIONS = 100_000
const MOST_WAITERS = 1_000_000

/** The lines of one policy, or of all the limits of one throttle. */
export class WaitQueue {
  readonly ledger: Ledger
  readonly name: string
  readonly limit: number
  readonly newestFirst: boolean
  readonly maxWaitMs: number
  /** A throttle's queue counts calls rather than permits, and waits out pauses and outages. */
  readonly outbound: boolean
  /** The cap on waiters over all partitions. */
  readonly capacity: number
  readonly lines = new Map<string, Line>()
  size = 0
  closed = false
  #policies = 0

  constructor(ledger: Ledger, name: string, options: QueueOptions, outbound = false) {
    this.ledger = ledger
    this.name = name
    this.limit = options.limit
    this.newestFirst = options.order === 'newest-first'
    this.maxWaitMs = options.maxWait ?? (outbound ? Infinity : DEFAULT_MAX_WAIT_MS)
    this.outbound = outbound
    this.capacity = Math.min(Math.max(options.limit, WAITERS_OVER_ALL_PARTITIONS), MOST_WAITERS)
    ledger.queues.push(this)
  }

  /** Returns the new policy's queueIndex. */
  enrol(): number {
    return this.#policies++
  }

  find(charge: Charge): Line | undefined {
    return this.size === 0 ? undefined : this.lines.get(lineId(charge))
  }

  turnOf({ priority = 0, order }: Ticket): Turn {
    return { priority, order: this.newestFirst ? -order : order }
  }

  /** A waiter's share of the limit. */
  weightOf({ cost }: Charge): number {
    return this.outbound ? 1 : Math.max(1, cost)
  }

  /** The charge that names a call's line. A throttle's later charges may be on other partitions. */
  firstOf(charges: Charges): Charge {
    return charges.find(({ policy }) => policy.queue === this)!
  }

  hasRoomFor(charge: Charge): boolean {
    const taken = this.find(charge)?.waiters.weight ?? 0
    const weight = this.weightOf(charge)
    // Newest-first makes its own room, by refusing the oldest.
    if (this.newestFirst) return weight <= this.limit && (this.size < this.capacity || taken >= this.limit)
    return taken + weight <= this.limit && this.size < this.capacity
  }

  open(charge: Charge): Line {
    const id = lineId(charge)
    let line = this.lines.get(id)
    if (line === undefined) {
      line = new Line(this, id)
      this.lines.set(id, line)
      const { waiting } = this.ledger
      if (this.lines.size === 1) waiting.set(this.name, (waiting.get(this.name) ?? new Set()).add(this))
    }
    return line
  }

  forget(id: string): void {
    this.lines.delete(id)
    if (this.lines.size > 0) return
    const namesakes = this.ledger.waiting.get(this.name)!
    namesakes.delete(this)
    if (namesakes.size === 0) this.ledger.waiting.delete(this.name)
  }

  /** The limits have changed. */
  revise(): void {
    for (const line of [...this.lines.values()]) line.revise()
  }

  /** Refuses the waiters, and whoever would have to wait from now on. */
  close(): void {
    this.closed = true
    for (const line of [...this.lines.values()]) for (const waiter of [...line.waiters]) waiter.refuse('closed')
  }
}

function lineId({ space, key }: Charge): string {
  return space + key
}
