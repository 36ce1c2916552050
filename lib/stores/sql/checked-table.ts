import { StoreMisconfigured } from '../../options/errors.js'
import { ignore, type MaybePromise } from '../../support/maybe-promise.js'
import { monotonicMs } from '../../support/timers.js'
import type { Table } from './table.js'

/** It fits no column of the wrong type, and has long expired. */
const PROBE = { id: '{probe}', value: '', expiresAt: 2 ** 32 }
const SWEEP_MS = 10_000
/** More than a batch can add, so that sweeping keeps up with any flood. */
const ROWS_PER_SWEEP = 1000

/** Fails if a write would. */
export function probe(table: Table): Promise<void> {
  return table.update([PROBE.id], () => [PROBE], ignore)
}

/** Keeps a table in order while it is used: made, swept, and its errors told apart. It needs no timer. */
export class CheckedTable {
  readonly #table: Table
  #prepared: Promise<void> | undefined
  #hasWorked = false
  #sweepsAt = 0

  constructor(table: Table) {
    this.#table = table
  }

  async use<T>(action: (table: Table) => MaybePromise<T>): Promise<T> {
    try {
      this.#prepared ??= this.#prepare()
      await this.#prepared
      const result = await action(this.#table)
      if (monotonicMs() >= this.#sweepsAt) this.#sweep().catch(ignore)
      return result
    } catch (error) {
      // The table may have been dropped.
      this.#prepared = undefined
      const isMistake = !this.#hasWorked && this.#table.isMistake(error as Error)
      throw isMistake ? new StoreMisconfigured(`${(error as Error).message}. See "Set-up" in docs/sql.md`) : error
    }
  }

  /** A process that starts while another has the lock cannot write yet, but must still learn of the overrides. */
  async read<T>(action: (table: Table) => Promise<T>): Promise<T> {
    return this.#hasWorked ? this.use(action) : action(this.#table).catch(() => this.use(action))
  }

  /** One write and one delete show that the set-up is right, so that later errors are outages. */
  async #prepare(): Promise<void> {
    await this.#table.prepare()
    if (this.#hasWorked) return
    await probe(this.#table)
    await this.#table.sweep(0)
    this.#hasWorked = true
  }

  async #sweep(): Promise<void> {
    this.#sweepsAt = monotonicMs() + SWEEP_MS
    if ((await this.#table.sweep(ROWS_PER_SWEEP)) === ROWS_PER_SWEEP) this.#sweepsAt = 0
  }
}
