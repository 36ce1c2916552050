import type { Operation, Result } from '../../algorithms/operation.js'

/** An operation, and who waits for its results. */
export interface Job {
  readonly operation: Operation
  /** `next` is the operation after it in its batch, whose results are newer still. */
  resolve(results: readonly Result[], next: Operation | undefined): void
  reject(error: Error): void
}

export interface Batch {
  readonly jobs: Job[]
  claims: number
  readonly startedAt: number
  sentAt: number
}

/** Up to this many batches leave as soon as they can. Further ones are spaced out over a round trip. */
const UNSPACED = 16

/**
 * One shard's batches, waiting and sent. A batch does not wait for the answer to an earlier one, so a call takes one
 * round trip. Spacing keeps the number of batches low when the server is the bottleneck, and makes them larger instead.
 */
export class Batches {
  /** Oldest first. */
  readonly sent = new Set<Batch>()
  readonly waiting: Batch[] = []
  readonly #size: number
  readonly #mostSent: number
  #lastSentAt = 0

  constructor(size: number, mostSent: number) {
    this.#size = size
    this.#mostSent = mostSent
  }

  get oldestSent(): Batch | undefined {
    return this.sent.values().next().value
  }

  /** Returns true if a batch is full now. */
  add(job: Job, now: () => number): boolean {
    const { length } = job.operation.claims
    let batch = this.waiting.at(-1)
    if (batch === undefined || batch.claims + length > this.#size) {
      batch = { jobs: [], claims: 0, startedAt: now(), sentAt: 0 }
      this.waiting.push(batch)
    }
    batch.jobs.push(job)
    batch.claims += length
    return this.#hasFull
  }

  /** The next batch, if it may leave. From then on it counts as sent. */
  next(onlyFull: boolean, now: () => number): Batch | undefined {
    if (this.waiting.length === 0 || this.sent.size >= this.#mostSent) return undefined
    if (onlyFull && !this.#hasFull) return undefined
    const time = now()
    if (this.sent.size >= UNSPACED && !this.#hasFull) {
      const roundTripMs = time - this.oldestSent!.sentAt
      if (time - this.#lastSentAt < roundTripMs / UNSPACED) return undefined
    }
    const batch = this.waiting.shift()!
    batch.sentAt = this.#lastSentAt = time
    this.sent.add(batch)
    return batch
  }

  get #hasFull(): boolean {
    return this.waiting.length > 1 || this.waiting[0]!.claims === this.#size
  }
}
