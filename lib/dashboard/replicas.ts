import { randomUUID } from 'node:crypto'
import type { PolicyStats } from '../engine/policy.js'
import type { Registry } from '../plugin/registry.js'
import { attempt, ignore } from '../support/maybe-promise.js'
import { monotonicMs, Timer } from '../support/timers.js'
import { BUCKET_MS, BUCKETS, type Bucket, type ThrottleStatus } from './api.js'
import { History } from './history.js'

/** What one replica is doing now. Policies with nothing to show are left out. */
export interface Present {
  readonly isCutOff: boolean
  readonly policies: readonly ({ readonly name: string } & Pick<PolicyStats, 'queued' | 'active' | 'limit'>)[]
  readonly throttles: readonly ThrottleStatus[]
}

export type Past = readonly (readonly [policy: string, buckets: readonly Bucket[]])[]

export interface Reports {
  readonly presents: readonly Present[]
  /** Also of replicas that have stopped, so that a deploy leaves the charts whole. */
  readonly pasts: readonly Past[]
  /** Why they are this replica's alone. */
  readonly problem: string | undefined
}

// The 1 is the version of the reports' form.
const PRESENT = 'present 1 '
const PAST = 'past 1 '
const REPORT_MS = 2000
const PRESENT_LIFETIME_MS = 4 * REPORT_MS
/** The history of many policies goes out less often. */
const PAST_BYTES_PER_MS = 50

/** Tells the other replicas what this one does, and hears what they do. */
export class Replicas {
  readonly #registry: Registry
  readonly #id = randomUUID()
  readonly #history = new History()
  readonly #pausedUntil = new Map<string, number>()
  readonly #timer = new Timer(() => this.report())
  #outage: string | undefined
  #hasNews = false
  #pastIsDueAt = 0

  constructor(registry: Registry) {
    const { store, events } = registry.engine
    this.#registry = registry
    const stopWatching = store.watch((event) => {
      if (event.state === 'down') this.#outage = event.error.message
      if (event.state === 'up') this.#outage = undefined
    })
    events.once('closed', stopWatching)
    events.on('paused', (name, durationMs) => {
      this.#pausedUntil.set(name, Math.max(this.#pausedUntil.get(name) ?? 0, monotonicMs() + durationMs))
    })
  }

  /** Goes on reporting until `close`. */
  report(): void {
    this.#timer.start(REPORT_MS)
    this.#send(PRESENT, this.#present(), PRESENT_LIFETIME_MS)
    if (monotonicMs() >= this.#pastIsDueAt) this.#sendPast()
  }

  close(): void {
    this.#timer.stop()
    this.#send(PRESENT, this.#present(), 1)
    this.#sendPast()
  }

  async read(): Promise<Reports> {
    const presents = [this.#present()]
    const pasts: Past[] = [[...this.#history.byPolicy]]
    const { shared, board } = this.#registry.engine.store
    if (!shared || this.#outage !== undefined) return { presents, pasts, problem: this.#outage }
    if (board === undefined) return { presents, pasts, problem: 'The store has no board, on which replicas report' }
    try {
      for (const [name, text] of await board.reports()) {
        if (name.endsWith(this.#id)) continue
        if (name.startsWith(PRESENT)) presents.push(JSON.parse(text) as Present)
        if (name.startsWith(PAST)) pasts.push(JSON.parse(text) as Past)
      }
      return { presents, pasts, problem: undefined }
    } catch (error) {
      return { presents: presents.slice(0, 1), pasts: pasts.slice(0, 1), problem: (error as Error).message }
    }
  }

  #present(): Present {
    const stats = new Map(Object.entries(this.#registry.stats()))
    if (this.#history.update(stats, Date.now())) this.#hasNews = true
    const policies = [...stats]
      .filter(([, { queued, active, limit }]) => queued > 0 || active > 0 || limit)
      .map(([name, { queued, active, limit }]) => ({ name, queued, active, limit }))
    const throttles = [...this.#registry.throttles].map(([name, throttle]) => {
      const { queued, active, throttled } = throttle.stats()
      const pausedMs = Math.max(0, (this.#pausedUntil.get(name) ?? 0) - monotonicMs())
      return { name, queued, active, throttled, pausedMs }
    })
    return { isCutOff: this.#outage !== undefined, policies, throttles }
  }

  #sendPast(): void {
    if (!this.#hasNews) return
    this.#hasNews = false
    const bytes = this.#send(PAST, [...this.#history.byPolicy], BUCKETS * BUCKET_MS)
    this.#pastIsDueAt = monotonicMs() + bytes / PAST_BYTES_PER_MS
  }

  /** Returns the report's size. */
  #send(kind: string, report: Present | Past, lifetimeMs: number): number {
    const { engine } = this.#registry
    const { shared, board } = engine.store
    if (!shared || board === undefined) return 0
    const text = JSON.stringify(report)
    const sendAgain = (): void => {
      this.#hasNews = true
    }
    attempt(() => board.report(kind + this.#id, text, lifetimeMs), kind === PAST ? sendAgain : ignore)
    return text.length
  }
}
