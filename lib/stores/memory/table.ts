import { emptyState, type State } from '../../algorithms/state.js'
import type { Unsubscribe } from '../../support/shared-listener.js'
import { KeyMap } from './key-map.js'
import { Recency } from './recency.js'
import type { Slots } from './slots.js'

/** When the store is full, plain keys go before those that were refused. Keys with holders or waiters are kept. */
export const Standing = { plain: 0, refused: 1, kept: 2 } as const
export type Standing = (typeof Standing)[keyof typeof Standing]
export type Evictable = typeof Standing.plain | typeof Standing.refused

// A slot's mark is its key's standing, and above that the round in which it was last used.
const STANDING_BITS = 2
const STANDING_MASK = 3
const KEYS_PER_SWEEP_STEP = 4096
const NEW_KEY_WEIGHT = 0.02

/** What a table needs of the `Tables` that it belongs to. */
export interface TableOwner {
  readonly slots: Slots
  /** Keys in all tables. */
  size: number
  /** About how many of the last fifty new keys went on to be refused, from 0 to 1. */
  refusedShare: number
  /** A key now expires sooner than any of its table did. */
  onSooner(): void
}

/** The partitions of one rule that have one kind of key. */
export class Table {
  readonly keys = new KeyMap()
  readonly recency = [new Recency(), new Recency()] as const
  readonly clock: () => number
  /** No key expires before this. */
  soonest = Infinity
  readonly #owner: TableOwner
  readonly #hasLog: boolean
  /** How many lines of waiters each key has. */
  #pins: Map<string, number> | undefined

  constructor(owner: TableOwner, hasLog: boolean, clock: () => number) {
    this.#owner = owner
    this.#hasLog = hasLog
    this.clock = clock
  }

  get isUnused(): boolean {
    return this.keys.size === 0 && this.#pins === undefined
  }

  /** To save an allocation, it may fill in and return `scratch`. */
  load(slot: number | undefined, scratch: State, now: number): State {
    if (slot === undefined) return emptyState()
    const state = this.#owner.slots.load(slot, this.#hasLog, scratch, now)
    if (state === undefined) this.#mark(slot, Standing.plain)
    return state ?? emptyState()
  }

  /** A key that was refused once keeps that standing until its state expires. */
  save(key: string, found: number | undefined, state: State, wasRefused: boolean, now: number): void {
    if (found === undefined && state.expiresAt <= now) return
    const slot = found ?? this.#add(key)
    const { slots } = this.#owner
    slots.save(slot, state, now)

    const wasBefore = standingOf(slots.markOf(slot)) === Standing.refused
    const isRefused = wasBefore || wasRefused || state.blockedUntil > now
    if (isRefused && !wasBefore) this.#owner.refusedShare += NEW_KEY_WEIGHT
    if (state.held > 0 || this.#pins?.has(key)) this.#mark(slot, Standing.kept)
    else this.#mark(slot, isRefused && state.expiresAt > now ? Standing.refused : Standing.plain)

    if (state.expiresAt >= this.soonest) return
    this.soonest = state.expiresAt
    this.#owner.onSooner()
  }

  pin(key: string): Unsubscribe {
    this.#pins ??= new Map()
    const pins = this.#pins.set(key, (this.#pins.get(key) ?? 0) + 1)
    this.#markKey(key, Standing.kept)
    return () => {
      pins.set(key, pins.get(key)! - 1)
      if (pins.get(key) !== 0) return
      pins.delete(key)
      if (pins.size === 0) this.#pins = undefined
      this.#markKey(key, Standing.refused)
    }
  }

  /** Drops up to `count` of the idlest keys of this standing. Returns how many of them had not expired. */
  evict(standing: Evictable, count: number): number {
    const { slots } = this.#owner
    const recency = this.recency[standing]
    // The more keys qualify, the shorter the search for them.
    const age = recency.ageOfIdlest(Math.max(count, recency.size >> 4))
    const target = recency.size - count
    const now = this.clock()
    let live = 0
    for (const map of this.keys.maps()) {
      for (const [key, slot] of map) {
        const mark = slots.markOf(slot)
        if (standingOf(mark) !== standing || recency.ageOf(mark >>> STANDING_BITS) < age) continue
        if (slots.expiryOf(slot) > now) live++
        this.#remove(key, slot)
        if (recency.size === target) return live
      }
    }
    return live
  }

  /** Removes the keys that have expired. It yields now and then, so that the caller can pause. */
  *sweep(): Generator<void, void> {
    const now = this.clock()
    if (this.soonest > now) return
    this.soonest = Infinity
    const sizeBefore = this.keys.size
    let seen = 0
    for (const map of this.keys.maps()) {
      for (const [key, slot] of map) {
        const expiresAt = this.#owner.slots.expiryOf(slot)
        if (expiresAt <= now) this.#remove(key, slot)
        else if (expiresAt < this.soonest) this.soonest = expiresAt
        if (++seen % KEYS_PER_SWEEP_STEP === 0) yield
      }
    }
    // Keys were moved or evicted meanwhile, so some may have been missed.
    if (seen < sizeBefore) this.soonest = now
  }

  #add(key: string): number {
    const slot = this.#owner.slots.allocate()
    // Recency does not count kept keys, so this is also the mark of a key that is just coming or going.
    this.#owner.slots.setMark(slot, Standing.kept)
    this.keys.add(key, slot)
    this.#owner.size++
    this.#owner.refusedShare *= 1 - NEW_KEY_WEIGHT
    return slot
  }

  #remove(key: string, slot: number): void {
    this.#mark(slot, Standing.kept)
    this.#owner.slots.free(slot)
    this.keys.delete(key)
    this.#owner.size--
  }

  /** A key with held permits stays kept. */
  #markKey(key: string, standing: Standing): void {
    const slot = this.keys.get(key)
    if (slot !== undefined && this.#owner.slots.expiryOf(slot) !== Infinity) this.#mark(slot, standing)
  }

  /** Notes that the key was used now, and has this standing. */
  #mark(slot: number, standing: Standing): void {
    const { slots } = this.#owner
    const mark = slots.markOf(slot)
    const before = standingOf(mark)
    if (before !== Standing.kept) {
      const round = mark >>> STANDING_BITS
      if (before === standing && round === this.recency[before].round) return
      this.recency[before].remove(round)
    }
    const round = standing === Standing.kept ? 0 : this.recency[standing].add()
    slots.setMark(slot, (round << STANDING_BITS) | standing)
  }
}

function standingOf(mark: number): Standing {
  return (mark & STANDING_MASK) as Standing
}
