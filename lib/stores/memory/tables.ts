import type { Rule } from '../../algorithms/rule.js'
import { monotonicMs, Timer } from '../../support/timers.js'
import { NO_SLOT } from './key-index.js'
import { LOWEST, PINNED, Table } from './table.js'

const SWEEP_INTERVAL_MS = 1000
const PAGES_PER_SLICE = 4

/** All the tables of a store, and the two ways in which keys leave them: expiry and eviction. */
export class Tables {
  /** Keys in all tables, overflow partitions aside. */
  size = 0
  evicted = 0
  readonly #byRule = new Map<string, Table>()
  readonly #census = new Uint32Array(PINNED + 1)
  readonly #timer = Tables.#sweepTimer(new WeakRef(this))
  #lastRule: Rule | undefined
  #lastTable: Table | undefined
  #sweep: Generator<void, void> | undefined
  #sweptAt = -1
  /** The timer is off, or set for the far expiry of the keys that it knew of. */
  #isAsleep = true
  // Eviction goes round the tables like a clock hand, so that of equal keys a new one is the last to go.
  #hand: Iterator<Table, undefined> = this.#byRule.values()
  #handTable: Table | undefined
  #handSlot = 0

  /** The timer must not keep an abandoned store alive. */
  static #sweepTimer(tables: WeakRef<Tables>): Timer {
    return new Timer(() => {
      const alive = tables.deref()
      if (alive !== undefined) alive.#sweepSlice()
    })
  }

  of(rule: Rule): Table {
    if (rule === this.#lastRule) return this.#lastTable!
    let table = this.#byRule.get(rule.id)
    if (table === undefined) {
      table = new Table(rule, this.#census, this.#wake)
      this.#byRule.set(rule.id, table)
      this.#wake()
    }
    this.#lastRule = rule
    this.#lastTable = table
    return table
  }

  /** Brings the size down to `target` if it can: by expired keys first, then by the least used. */
  shrinkTo(target: number): void {
    for (let pages = 0; this.size > target && pages < PAGES_PER_SLICE && this.#sweepPage(); ) pages++
    while (this.size > target) if (!this.#evict()) return
  }

  #evict(): boolean {
    let level = LOWEST
    while (level < PINNED && this.#census[level] === 0) level++
    if (level === PINNED) return false
    for (;;) {
      const table = this.#handTable
      const slot = table?.findLevel(level, this.#handSlot) ?? NO_SLOT
      if (table !== undefined && slot !== NO_SLOT) {
        if (!table.hasExpired(slot, table.clock())) this.evicted++
        table.remove(slot)
        this.size--
        this.#handSlot = slot + 1
        return true
      }
      this.#handSlot = 0
      this.#handTable = this.#hand.next().value
      if (this.#handTable === undefined) this.#hand = this.#byRule.values()
    }
  }

  #sweepSlice(): void {
    let pages = 0
    while (pages < PAGES_PER_SLICE && this.#sweepPage()) pages++
    let delayMs = Infinity
    for (const table of this.#byRule.values()) {
      delayMs = Math.min(delayMs, Math.min(table.soonest, table.overflow?.soonest ?? Infinity) - table.clock())
    }
    this.#isAsleep = this.#sweep === undefined && delayMs > SWEEP_INTERVAL_MS
    if (this.#sweep !== undefined) this.#timer.start(1)
    else if (delayMs < Infinity) this.#timer.start(Math.max(delayMs, SWEEP_INTERVAL_MS))
  }

  readonly #wake = (): void => {
    if (this.#isAsleep) this.#timer.start(SWEEP_INTERVAL_MS)
    this.#isAsleep = false
  }

  /** Returns false at the end of a round. A round starts at most once a millisecond. */
  #sweepPage(): boolean {
    if (this.#sweep === undefined) {
      const now = monotonicMs()
      if (now === this.#sweptAt) return false
      this.#sweptAt = now
      this.#sweep = this.#sweepAll()
    }
    if (this.#sweep.next().done) this.#sweep = undefined
    return this.#sweep !== undefined
  }

  *#sweepAll(): Generator<void, void> {
    for (const [id, table] of this.#byRule) {
      for (const removed of table.sweep()) {
        this.size -= removed
        yield
      }
      for (const _removed of table.overflow?.sweep() ?? []) yield
      if (table.overflow?.index.size === 0) table.overflow = undefined
      if (table.index.size > 0 || table.overflow !== undefined) continue
      this.#byRule.delete(id)
      this.#lastRule = this.#lastTable = undefined
    }
  }
}
