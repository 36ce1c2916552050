import { randomUUID } from 'node:crypto'
import type { Claim } from '../algorithms/operation.js'
import type { Engine } from '../engine/engine.js'
import type { CallerCounter } from '../engine/events.js'
import { type PartitionKey, publicKey, type Space } from '../options/key.js'
import { attempt, ignore } from '../support/maybe-promise.js'
import { monotonicMs, Timer } from '../support/timers.js'
import { HeavyHitters } from './heavy-hitters.js'

export interface CallerCounts {
  readonly space: Space
  readonly key: string
  allowed: number
  refused: number
}

type Row = [space: Space, key: string, allowed: number, refused: number]
/** What one process tells the others: its callers, by policy. */
type Report = Record<string, Row[]>

const STREAMS = 8
const MOST_CALLERS = 100
const SLICE_MS = 60_000
const SLICES_KEPT = 4
const SHORTEST_REPORT_INTERVAL_MS = 1000
const HEARTBEAT_MS = 4000
/** A report of many policies goes out less often. */
const REPORT_BYTES_PER_MS = 50

/** Who calls most, over the last few minutes. On a shared store, each process reports its own to the others. */
export class TopCallers implements CallerCounter {
  readonly #engine: Engine
  readonly #process = randomUUID()
  /** This minute, by policy. Each has two streams for each kind of key: allowed and refused. */
  #current = new Map<string, (HeavyHitters | undefined)[]>()
  #earlier: Report[] = []
  #sliceEndsAt = 0
  #hasNews = false
  #lastReport = { text: '', at: -Infinity }
  readonly #timer = new Timer(() => this.#tick())

  constructor(engine: Engine) {
    this.#engine = engine
    engine.callers = this
    engine.events.once('closed', () => {
      engine.callers = undefined
      this.#timer.stop()
    })
  }

  /** The callers of each policy. Unless it is given the board's reports, it reads them, and rejects if it cannot. */
  async of(policies: readonly string[], known?: ReadonlyMap<string, string>): Promise<Map<string, CallerCounts[]>> {
    const { board, shared } = this.#engine.store
    const texts = known ?? (shared ? await board?.reports() : undefined) ?? []
    // Other kinds of report have a space in their name.
    const reports = [...texts]
      .filter(([name]) => name !== this.#process && !name.includes(' '))
      .map(([, text]) => readReport(text))
    const callersOf = (policy: string): CallerCounts[] => {
      const reported = reports.flatMap((report) => rowsOf(report, policy)).filter(isRow)
      return sum([...this.#ownRows(policy), ...reported]).map(([space, key, allowed, refused]) => ({
        space,
        key,
        allowed,
        refused
      }))
    }
    return new Map(policies.map((policy) => [policy, callersOf(policy)]))
  }

  count(policy: string, { space, key }: Claim, isRefused: boolean): void {
    const stream = 2 * space + Number(isRefused)
    let streams = this.#current.get(policy)
    if (streams === undefined) {
      streams = new Array(STREAMS)
      this.#current.set(policy, streams)
      if (!this.#timer.running) {
        this.#sliceEndsAt = monotonicMs() + SLICE_MS
        this.#timer.start(SHORTEST_REPORT_INTERVAL_MS)
      }
    }
    streams[stream] ??= new HeavyHitters()
    streams[stream].add(key)
    this.#hasNews = true
  }

  #currentRows(policy: string): Row[] {
    const rowsOfStream = (hitters: HeavyHitters | undefined, stream: number): Row[] =>
      (hitters?.top(MOST_CALLERS) ?? []).map(([key, count]) => {
        const space = (stream >> 1) as Space
        return stream % 2 === 0 ? [space, key, count, 0] : [space, key, 0, count]
      })
    return (this.#current.get(policy) ?? []).flatMap(rowsOfStream)
  }

  #ownRows(policy: string): Row[] {
    return sum([...this.#currentRows(policy), ...this.#earlier.flatMap((slice) => rowsOf(slice, policy))])
  }

  #tick(): void {
    const now = monotonicMs()
    for (; this.#sliceEndsAt <= now; this.#sliceEndsAt += SLICE_MS) {
      const slice = Object.fromEntries([...this.#current.keys()].map((policy) => [policy, this.#currentRows(policy)]))
      this.#earlier = [slice, ...this.#earlier].slice(0, SLICES_KEPT)
      this.#current = new Map()
      this.#hasNews = true
    }
    const policies = new Set([...this.#current.keys(), ...this.#earlier.flatMap(Object.keys)])
    const intervalMs = this.#engine.store.shared ? this.#report(policies, now) : this.#sliceEndsAt - now
    if (policies.size > 0) this.#timer.start(intervalMs)
  }

  /** Sends this process's report if it has news or a heartbeat is due. Returns the time until the next report. */
  #report(policies: ReadonlySet<string>, now: number): number {
    const rows = (): [string, Row[]][] => [...policies].map((policy) => [policy, this.#ownRows(policy)])
    const text = this.#hasNews ? JSON.stringify(Object.fromEntries(rows())) : this.#lastReport.text
    const intervalMs = Math.max(SHORTEST_REPORT_INTERVAL_MS, Math.ceil(text.length / REPORT_BYTES_PER_MS))
    if (this.#hasNews || now - this.#lastReport.at >= HEARTBEAT_MS) {
      attempt(() => this.#engine.store.board?.report(this.#process, text, 2 * (HEARTBEAT_MS + intervalMs)), ignore)
      this.#lastReport = { text, at: now }
      this.#hasNews = false
    }
    return intervalMs
  }
}

/** The callers with the highest count of one kind, with their keys as limiters take them. */
export function rankCallers<Counts extends CallerCounts>(
  callers: readonly Counts[],
  by: 'allowed' | 'refused',
  limit: number
): (Omit<Counts, 'space' | 'key'> & { key: PartitionKey })[] {
  const ranked = callers.filter((caller) => caller[by] > 0).sort((a, b) => b[by] - a[by])
  return ranked.slice(0, limit).map(({ space, key, ...counts }) => ({ key: publicKey(space, key), ...counts }))
}

function rowsOf(report: Report, policy: string): Row[] {
  return Object.hasOwn(report, policy) ? report[policy]! : []
}

/** A report may come from another version, so what cannot be read is left out. */
function readReport(text: string): Report {
  try {
    return Object(JSON.parse(text)) as Report
  } catch {
    return {}
  }
}

function isRow(row: unknown): boolean {
  return Array.isArray(row) && typeof row[1] === 'string' && [row[0], row[2], row[3]].every(Number.isInteger)
}

/** One row for each caller. */
function sum(rows: readonly Row[]): Row[] {
  const sums = new Map<string, Row>()
  for (const [space, key, allowed, refused] of rows) {
    const [, , allowedSoFar = 0, refusedSoFar = 0] = sums.get(space + key) ?? []
    sums.set(space + key, [space, key, allowedSoFar + allowed, refusedSoFar + refused])
  }
  return [...sums.values()]
}
