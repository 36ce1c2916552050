import { randomUUID } from 'node:crypto'
import type { PolicyStats } from '../engine/policy.js'
import type { Registry } from '../plugin/registry.js'
import type { Board } from '../stores/board.js'
import { attempt } from '../support/maybe-promise.js'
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
  /** All that is on the board, by name. The top callers are in there too. */
  readonly texts: ReadonlyMap<string, string>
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
/** The board may hold megabytes, so all open pages share one reading for this long. */
const READING_LIFETIME_MS = 1000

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
  #reading: { readonly others: Promise<Reports>; readonly at: number } | undefined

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
    if (monotonicMs() - (this.#reading?.at ?? 0) >= READING_LIFETIME_MS) this.#reading = undefined
    this.#send(PRESENT, this.#present(), PRESENT_LIFETIME_MS)
    if (monotonicMs() >= this.#pastIsDueAt) this.#sendPast()
  }

  close(): void {
    this.#timer.stop()
    this.#send(PRESENT, this.#present(), 1)
    this.#sendPast()
  }

  async read(): Promise<Reports> {
    const others = await this.#others()
    const present = this.#present()
    return { ...others, presents: [present, ...others.presents], pasts: [[...this.#history.byPolicy], ...others.pasts] }
  }

  async #others(): Promise<Reports> {
    const { shared, board } = this.#registry.engine.store
    if (!shared || this.#outage !== undefined) return noReports(this.#outage)
    if (board === undefined) return noReports('The store has no board, on which replicas report')
    if (this.#reading === undefined || monotonicMs() - this.#reading.at >= READING_LIFETIME_MS) {
      const others = this.#readOthers(board).catch((error: Error) => noReports(error.message))
      this.#reading = { others, at: monotonicMs() }
    }
    return this.#reading.others
  }

  async #readOthers(board: Board): Promise<Reports> {
    const texts = await board.reports()
    const ofKind = <Report>(kind: string): Report[] =>
      [...texts]
        .filter(([name]) => name.startsWith(kind) && name !== kind + this.#id)
        .map(([, text]) => JSON.parse(text) as Report)
    return { presents: ofKind<Present>(PRESENT), pasts: ofKind<Past>(PAST), texts, problem: undefined }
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
    // A store that fails may come back empty, so the history goes out again whichever report has failed.
    const sendAgain = (): void => {
      this.#hasNews = true
    }
    attempt(() => board.report(kind + this.#id, text, lifetimeMs), sendAgain)
    return text.length
  }
}

function noReports(problem: string | undefined): Reports {
  return { presents: [], pasts: [], texts: new Map(), problem }
}
