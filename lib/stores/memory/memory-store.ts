import { apply, applyToOne } from '../../algorithms/decide.js'
import type { Claim, Operation, Result } from '../../algorithms/operation.js'
import { emptyState, type State } from '../../algorithms/state.js'
import { InvalidOption, show } from '../../options/errors.js'
import * as schemas from '../../options/schemas.js'
import { validate } from '../../options/validate.js'
import type { Unsubscribe } from '../../support/shared-listener.js'
import { monotonicMs } from '../../support/timers.js'
import type { Board } from '../board.js'
import { type Store, type StoreEvent, StoreEvents, type StoreStats } from '../store.js'
import { MemoryBoard } from './memory-board.js'
import type { Table } from './table.js'
import { type Clocks, Tables } from './tables.js'

const DEFAULT_MAX_KEYS = 1_000_000

/** Setting the system's clock moves calendar windows, and nothing else. */
const SYSTEM_CLOCKS: Clocks = { elapsed: monotonicMs, calendar: () => Date.now() }

/** Counters in this process. */
export function memoryStore(options: schemas.MemoryStoreOptions = {}): Store {
  const { maxKeys, clock } = validate(schemas.memoryStore, options, 'memoryStore')
  return new MemoryStore(new StoreEvents(), maxKeys, clock && clocksOf(clock))
}

function clocksOf(clock: () => number): Clocks {
  const read = (): number => {
    const now = clock()
    if (Number.isFinite(now) && now >= 0) return Math.floor(now)
    throw new InvalidOption('memoryStore', `clock must return epoch milliseconds, but returned ${show(now)}`)
  }
  return { elapsed: read, calendar: read }
}

export class MemoryStore implements Store {
  readonly shared = false
  readonly board: Board
  readonly #events: StoreEvents | undefined
  readonly #maxKeys: number
  readonly #clocks: Clocks
  readonly #tables: Tables
  readonly #scratch = emptyState()

  constructor(events: StoreEvents | undefined, maxKeys = DEFAULT_MAX_KEYS, clocks = SYSTEM_CLOCKS) {
    this.#events = events
    this.#maxKeys = maxKeys
    this.#clocks = clocks
    this.board = new MemoryBoard(clocks.calendar)
    this.#tables = new Tables(clocks)
  }

  run(operation: Operation): readonly Result[] {
    const results = operation.claims.length === 1 ? this.#runOne(operation) : this.#runSeveral(operation)
    if (this.#tables.size > this.#maxKeys) this.#makeRoom()
    return results
  }

  /** Lets `change` alter the state of a claim's partition directly. */
  edit(claim: Claim, wasRefused: boolean, change: (state: State, now: number) => void): void {
    const table = this.#tables.of(claim)
    const slot = table.keys.get(claim.key)
    const now = table.clock()
    const state = table.load(slot, this.#scratch, now)
    change(state, now)
    table.save(claim.key, slot, state, wasRefused, now)
    if (this.#tables.size > this.#maxKeys) this.#makeRoom()
  }

  pin(claim: Claim): Unsubscribe {
    return this.#tables.of(claim).pin(claim.key)
  }

  watch(listener: (event: StoreEvent) => void): Unsubscribe {
    return this.#events!.watch(listener)
  }

  stats(): StoreStats {
    return { keys: this.#tables.size, evicted: this.#tables.evicted }
  }

  #runOne(operation: Operation): readonly Result[] {
    const claim = operation.claims[0]!
    const table = this.#tables.of(claim)
    const slot = table.keys.get(claim.key)
    const now = table.clock()
    const state = table.load(slot, this.#scratch, now)
    const results = applyToOne(state, operation, now)
    table.save(claim.key, slot, state, isRefusal(operation, results[0]), now)
    return results
  }

  #runSeveral(operation: Operation): readonly Result[] {
    const { claims } = operation
    const now = this.#clocks.elapsed()
    const calendarNow = claims.some(({ rule }) => rule.isOnWallClock) ? this.#clocks.calendar() : now
    const places: { table: Table; slot: number | undefined; time: number }[] = []
    const states = claims.map((claim) => {
      const table = this.#tables.of(claim)
      const slot = table.keys.get(claim.key)
      const time = claim.rule.isOnWallClock ? calendarNow : now
      places.push({ table, slot, time })
      return table.load(slot, emptyState(), time)
    })
    const results = apply(states, operation, now, calendarNow)
    places.forEach(({ table, slot, time }, index) => {
      table.save(claims[index]!.key, slot, states[index]!, isRefusal(operation, results[index]), time)
    })
    return results
  }

  /** Keys leave only after an operation, so one limit of a call is never dropped for another. */
  #makeRoom(): void {
    this.#tables.shrinkTo(this.#maxKeys)
    if (this.#tables.evicted > 0) this.#events?.emit({ state: 'full', maxKeys: this.#maxKeys })
  }
}

export function isRefusal({ kind }: Operation, result: Result | undefined): boolean {
  return kind === 'take' && result!.verdict !== 'allowed'
}
