import type { Charge } from './charge.js'
import type { Ledger } from './ledger.js'
import { ServedLine } from './served-line.js'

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
  readonly lines = new Map<string, ServedLine>()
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
  }

  /** Returns the new policy's queueIndex. */
  enrol(): number {
    return this.#policies++
  }

  find(charge: Charge): ServedLine | undefined {
    return this.size === 0 ? undefined : this.lines.get(lineId(charge))
  }

  open(charge: Charge): ServedLine {
    const id = lineId(charge)
    let line = this.lines.get(id)
    if (line === undefined) {
      line = new ServedLine(this, id)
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
