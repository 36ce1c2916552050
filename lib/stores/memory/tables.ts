import type { Claim } from '../../algorithms/operation.js'
import type { Rule } from '../../algorithms/rule.js'
import { weakTimer } from '../../support/timers.js'
import { evict } from './eviction.js'
import { Slots } from './slots.js'
import { Table, type TableOwner } from './table.js'

const SHORTEST_SWEEP_INTERVAL_MS = 1000
/** Spaces the sweeps of a large store, so that they take well under a hundredth of the time. */
const KEYS_PER_INTERVAL_MS = 100

/** `calendar` gives epoch milliseconds, for rules with a calendar. Others use `elapsed`, which may be monotonic. */
export interface Clocks {
  readonly elapsed: () => number
  readonly calendar: () => number
}

/** All the tables of a store, and the two ways in which keys leave them: expiry and eviction. */
export class Tables implements TableOwner {
  readonly slots = new Slots()
  size = 0
  refusedShare = 0
  /** Keys that were dropped before they had expired. */
  evicted = 0
  readonly #clocks: Clocks
  /** By the rule's id, and then by the kind of key. */
  readonly #byRule = new Map<string, (Table | undefined)[]>()
  #all: Table[] = []
  #lastRule: Rule | undefined
  #lastTables: (Table | undefined)[] = []
  readonly #timer = weakTimer<Tables>(this, Tables.#sweepOnTimer)
  #sweep: Generator<void, void> | undefined
  #sweptAt = -Infinity
  /** The timer is off, or set for the far expiry of the keys that it knew of. */
  #isAsleep = true

  static #sweepOnTimer(tables: Tables): void {
    tables.#onTimer()
  }

  constructor(clocks: Clocks) {
    this.#clocks = clocks
  }

  of({ rule, space }: Claim): Table {
    if (rule !== this.#lastRule) {
      this.#lastTables = this.#byRule.get(rule.id) ?? this.#addRule(rule)
      this.#lastRule = rule
    }
    this.#lastTables[space] ??= this.#addTable(rule)
    return this.#lastTables[space]
  }

  /** Expired keys go first, if a sweep is under way or due. */
  shrinkTo(maxKeys: number): void {
    if (this.#sweep !== undefined || this.#clocks.elapsed() - this.#sweptAt >= this.#intervalMs) this.#sweepStep()
    for (let before = Infinity; this.size > maxKeys && this.size < before; ) {
      before = this.size
      this.evicted += evict(this.#all, maxKeys, this.refusedShare > 0.5)
    }
  }

  onSooner(): void {
    if (this.#isAsleep) this.#timer.start(SHORTEST_SWEEP_INTERVAL_MS)
    this.#isAsleep = false
  }

  get #intervalMs(): number {
    return Math.max(SHORTEST_SWEEP_INTERVAL_MS, this.size / KEYS_PER_INTERVAL_MS)
  }

  #addRule({ id }: Rule): (Table | undefined)[] {
    const tables = [undefined, undefined, undefined, undefined]
    this.#byRule.set(id, tables)
    return tables
  }

  #addTable({ algorithm, isOnWallClock }: Rule): Table {
    const clock = isOnWallClock ? this.#clocks.calendar : this.#clocks.elapsed
    const table = new Table(this, algorithm === 'sliding-window', clock)
    this.#all.push(table)
    this.onSooner()
    return table
  }

  #onTimer(): void {
    try {
      this.#sweepStep()
    } catch {
      // The user's clock failed. Callers get that error; thrown from a timer, it would end the process.
      this.#sweep = undefined
      this.#timer.start(SHORTEST_SWEEP_INTERVAL_MS)
    }
  }

  #sweepStep(): void {
    this.#sweep ??= this.#sweepAll()
    if (!this.#sweep.next().done) {
      this.#isAsleep = false
      this.#timer.start(1)
      return
    }
    this.#sweep = undefined
    this.#sweptAt = this.#clocks.elapsed()
    const delayMs = this.#all.reduce((least, table) => Math.min(least, table.soonest - table.clock()), Infinity)
    this.#isAsleep = delayMs > this.#intervalMs
    if (delayMs < Infinity) this.#timer.start(Math.max(delayMs, this.#intervalMs))
  }

  *#sweepAll(): Generator<void, void> {
    for (const table of this.#all) yield* table.sweep()
    this.#all = this.#all.filter((table) => !table.isUnused)
    for (const [id, tables] of this.#byRule) {
      for (const [space, table] of tables.entries()) if (table?.isUnused) tables[space] = undefined
      if (!tables.some(Boolean)) this.#byRule.delete(id)
    }
    this.#lastRule = undefined
  }
}
