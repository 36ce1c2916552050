import { type Amendment, type Claim, copyClaim, refuses } from '../../algorithms/claim.js'
import { amend, block, conclude, judge } from '../../algorithms/partition.js'
import { State } from '../../algorithms/state.js'
import * as schemas from '../../options/schemas.js'
import { validate } from '../../options/validate.js'
import type { Unsubscribe } from '../../support/shared-listener.js'
import { monotonicMs } from '../../support/timers.js'
import { type Store, type StoreEvent, StoreEvents, type StoreStats } from '../store.js'
import { hashKey, NO_SLOT } from './key-index.js'
import { Cursor, LOWEST, PINNED, Table } from './table.js'
import { Tables } from './tables.js'

const OVERFLOW_PARTITIONS = 256

/** Counters in this process. */
export function memoryStore(options: schemas.MemoryStoreOptions = {}): Store {
  const { maxKeys = 1_000_000 } = validate(schemas.memoryStore, options, 'memoryStore')
  return new MemoryStore(maxKeys)
}

class MemoryStore implements Store {
  readonly shared = false
  readonly #maxKeys: number
  readonly #tables = new Tables()
  readonly #events = new StoreEvents()
  readonly #scratch = new State()
  readonly #cursors: Cursor[] = [new Cursor()]

  constructor(maxKeys: number) {
    this.#maxKeys = maxKeys
  }

  take(claims: readonly Claim[]): void {
    if (claims.length !== 1 || !this.#takeKnown(claims[0]!)) this.#decide(claims, true, this.#makeRoom(claims))
  }

  peek(claims: readonly Claim[]): void {
    this.#decide(claims, false, claims.length)
  }

  amend(claim: Claim, amendment: Amendment, amount: number): void {
    const cursor = this.#cursors[0]!
    if (amendment === 'charge' || amendment === 'block') {
      const hasRoom = this.#makeRoom([claim]) > 0
      this.#openToTake(cursor, claim, monotonicMs(), hasRoom)
    } else {
      this.#open(cursor, claim, monotonicMs())
      if (amendment !== 'reset' && cursor.state.generation !== claim.generation) this.#findInOverflow(cursor, claim)
    }
    const { state, now } = cursor
    if (amendment === 'block') block(state, amount, now)
    else if (amendment === 'reset') state.clear()
    else amend(state, claim, amendment, amount, now)
    this.#save(cursor, claim, levelOf(state, claim.max, 1, now))
  }

  watch(listener: (event: StoreEvent) => void): Unsubscribe {
    return this.#events.watch(listener)
  }

  stats(): StoreStats {
    return { keys: this.#tables.size, evicted: this.#tables.evicted }
  }

  /** The commonest step, one claim on a key that is there, needs neither room nor cursors. */
  #takeKnown(claim: Claim): boolean {
    const table = this.#tables.of(claim.rule)
    const slot = table.index.find(hashKey(claim.space, claim.key), claim.key)
    if (slot === NO_SLOT) return false
    const now = table.clock()
    const state = table.load(slot, this.#scratch, now)
    judge(state, claim, now)
    conclude(state, claim, now, true)
    table.save(slot, state, levelAfter(state, claim, now), now)
    return true
  }

  #decide(claims: readonly Claim[], mayCharge: boolean, room: number): void {
    const cursors = this.#cursors
    while (cursors.length < claims.length) cursors.push(new Cursor())
    const now = monotonicMs()
    let charges = mayCharge
    let slotsLeft = room
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index]!
      const cursor = cursors[index]!
      if (this.#openToTake(cursor, claim, now, slotsLeft > 0)) slotsLeft--
      judge(cursor.state, claim, cursor.now)
      if (refuses(claim)) charges = false
    }
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index]!
      const cursor = cursors[index]!
      conclude(cursor.state, claim, cursor.now, charges)
      this.#save(cursor, claim, levelAfter(cursor.state, claim, cursor.now))
    }
  }

  /** Returns how many keys may be added. Keys move and leave only here, before any cursor is open. */
  #makeRoom(claims: readonly Claim[]): number {
    const tables = this.#tables
    if (tables.size + claims.length <= this.#maxKeys) return claims.length
    let missing = 0
    for (const { rule, space, key } of claims) {
      const table = tables.of(rule)
      const slot = table.index.find(hashKey(space, key), key)
      // One limit of a request must not be evicted for another. An expired key may be swept, so it needs room too.
      if (slot === NO_SLOT || table.hasExpired(slot, table.clock())) missing++
      else table.setLevel(slot, PINNED)
    }
    tables.shrinkTo(this.#maxKeys - missing)
    const room = this.#maxKeys - tables.size
    if (room < missing || tables.evicted > 0) this.#events.emit({ state: 'full', maxKeys: this.#maxKeys })
    return room
  }

  #open(cursor: Cursor, { rule, space, key }: Claim, now: number): void {
    const table = this.#tables.of(rule)
    cursor.open(table, hashKey(space, key), key, rule.calendar === undefined ? now : table.clock())
  }

  /** Returns true if the claim will need a new slot. */
  #openToTake(cursor: Cursor, claim: Claim, now: number, hasRoom: boolean): boolean {
    this.#open(cursor, claim, now)
    if (cursor.slot !== NO_SLOT) return false
    if (hasRoom && cursor.table.overflow === undefined) return true
    openOverflow(cursor, claim)
    if (!hasRoom) return false
    // A caller that is limited in an overflow partition is not freed by room that has come up since.
    const probe = copyClaim(claim, claim.cost, 0)
    judge(cursor.state, probe, cursor.now)
    if (probe.verdict !== 'allowed') return false
    conclude(cursor.state, probe, cursor.now, false)
    cursor.save(PINNED)
    this.#open(cursor, claim, now)
    return true
  }

  #findInOverflow(cursor: Cursor, claim: Claim): void {
    if (cursor.table.overflow === undefined) return
    openOverflow(cursor, claim)
    if (cursor.state.generation !== claim.generation) this.#open(cursor, claim, cursor.now)
  }

  #save(cursor: Cursor, claim: Claim, level: number): void {
    if (cursor.save(level) && cursor.table === this.#tables.of(claim.rule)) this.#tables.size++
  }
}

function openOverflow(cursor: Cursor, { rule, space, key }: Claim): void {
  const { table, now } = cursor
  table.overflow ??= new Table(rule, new Uint32Array(PINNED + 1), table.onSooner)
  cursor.open(table.overflow, hashKey(space, key) % OVERFLOW_PARTITIONS, '', now)
}

function levelAfter(state: State, { max, cost, verdict }: Claim, now: number): number {
  return verdict === 'limit' ? PINNED : levelOf(state, max, verdict === 'allowed' ? cost : 1, now)
}

/** A key that could not pay `cost` again is at its limit. The square root keeps light users of a large quota apart. */
function levelOf({ used, held, blockedUntil }: State, max: number, cost: number, now: number): number {
  if (held > 0 || blockedUntil > now) return PINNED
  if (used === 0) return LOWEST
  if (used >= max || cost > max - used) return PINNED
  return LOWEST + 1 + ((Math.sqrt(used / max) * (PINNED - LOWEST - 2)) | 0)
}
