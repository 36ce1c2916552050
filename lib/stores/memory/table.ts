import { State } from '../../algorithms/state.js'
import { IN_PAGE, KeyIndex, NO_SLOT, PAGE_BITS, PAGE_SIZE, pagesToKeep } from './key-index.js'

/** A key's level says how much of its quota it has used. The lowest goes first when the store is full. */
export const VACANT = 0
export const LOWEST = 1
export const PINNED = 255

// A packed state's words.
const USED = 0
const CARRY = 1
const GENERATION = 2
const SPAN = 3
const WORDS = 4
const WORD_LIMIT = 2 ** 32

class Page {
  readonly words = new Uint32Array(PAGE_SIZE * WORDS)
  readonly expiries = new Float64Array(PAGE_SIZE)
  readonly levels = new Uint8Array(PAGE_SIZE)
  /** The states that do not fit in the words. */
  states: (State | undefined)[] | undefined = undefined
  // Lower bounds that let sweeps and evictions skip the page.
  soonest = Infinity
  lowest = PINNED
}

/** The partitions of one rule. */
export class Table {
  readonly index = new KeyIndex()
  readonly #pages: Page[] = []
  readonly #census: Uint32Array
  /** Calendar rules run on the wall clock. */
  readonly clock: () => number
  /** The partitions that new keys share when the store is full. */
  overflow: Table | undefined = undefined

  /** `census` counts keys per level, over all the tables that share it. */
  constructor(clock: () => number, census: Uint32Array) {
    this.clock = clock
    this.#census = census
  }

  add(hash: number, key: string): number {
    const slot = this.index.add(hash, key)
    if (slot >> PAGE_BITS === this.#pages.length) this.#pages.push(new Page())
    return slot
  }

  /** Returns the slot's own state object if it has one, else `scratch`, filled in. */
  load(slot: number, scratch: State, now: number): State {
    if (slot === NO_SLOT || this.hasExpired(slot, now)) {
      scratch.clear()
      return scratch
    }
    const { words, expiries, states } = this.#pages[slot >> PAGE_BITS]!
    const own = states?.[slot & IN_PAGE]
    if (own !== undefined) return own
    const at = (slot & IN_PAGE) * WORDS
    scratch.clear()
    scratch.used = words[at + USED]!
    scratch.carry = words[at + CARRY]!
    scratch.generation = words[at + GENERATION]!
    scratch.expiresAt = expiries[slot & IN_PAGE]!
    scratch.stamp = scratch.expiresAt - words[at + SPAN]!
    return scratch
  }

  /** Returns true if it kept the state object itself. */
  save(slot: number, state: State, level: number, now: number): boolean {
    const page = this.#pages[slot >> PAGE_BITS]!
    const { used, carry, expiresAt } = state
    const span = expiresAt - state.stamp
    const isPlain = state.log === undefined && state.held === 0 && state.counted === 0 && state.blockedUntil <= now
    const packs = expiresAt <= now || (isPlain && span >= 0 && Math.max(used, carry, span) < WORD_LIMIT)
    if (packs) {
      const { words } = page
      const at = (slot & IN_PAGE) * WORDS
      words[at + USED] = used
      words[at + CARRY] = carry
      words[at + GENERATION] = state.generation
      words[at + SPAN] = span
    }
    this.#describe(page, slot, packs ? undefined : state, expiresAt > now ? expiresAt : -Infinity)
    this.setLevel(slot, level)
    return !packs
  }

  hasExpired(slot: number, now: number): boolean {
    return this.#pages[slot >> PAGE_BITS]!.expiries[slot & IN_PAGE]! <= now
  }

  setLevel(slot: number, level: number): void {
    const page = this.#pages[slot >> PAGE_BITS]!
    const before = page.levels[slot & IN_PAGE]!
    if (level === before) return
    page.levels[slot & IN_PAGE] = level
    if (before !== VACANT) this.#census[before]!--
    if (level === VACANT) return
    this.#census[level]!++
    if (level < page.lowest) page.lowest = level
  }

  remove(slot: number): void {
    this.index.remove(slot)
    const last = this.index.size
    const from = this.#pages[last >> PAGE_BITS]!
    const to = this.#pages[slot >> PAGE_BITS]!
    for (let word = 0; word < WORDS; word++) {
      to.words[(slot & IN_PAGE) * WORDS + word] = from.words[(last & IN_PAGE) * WORDS + word]!
    }
    this.#describe(to, slot, from.states?.[last & IN_PAGE], from.expiries[last & IN_PAGE]!)
    this.setLevel(slot, from.levels[last & IN_PAGE]!)
    this.#describe(from, last, undefined, Infinity)
    this.setLevel(last, VACANT)
    if (this.#pages.length > pagesToKeep(last)) this.#pages.pop()
  }

  /** The first slot from `start` on with this level, which must be the lowest in the table. */
  findLevel(level: number, start: number): number {
    for (let number = start >> PAGE_BITS; number < this.#pages.length; number++) {
      const page = this.#pages[number]!
      if (page.lowest > level) continue
      const from = Math.max(0, start - number * PAGE_SIZE)
      const found = page.levels.indexOf(level, from)
      if (found !== NO_SLOT) return number * PAGE_SIZE + found
      if (from === 0) page.lowest = level + 1
    }
    return NO_SLOT
  }

  /** Removes expired keys. It yields how many after each page that it reads, so that the caller can pause. */
  *sweep(): Generator<number, void> {
    const now = this.clock()
    for (let number = this.#pages.length - 1; number >= 0; number--) {
      const page = this.#pages[number]
      if (page === undefined || page.soonest > now) continue
      const before = this.index.size
      page.soonest = Infinity
      for (let slot = Math.min(before, (number + 1) * PAGE_SIZE) - 1; slot >= number * PAGE_SIZE; slot--) {
        const expiresAt = page.expiries[slot & IN_PAGE]!
        if (expiresAt <= now) this.remove(slot)
        else if (expiresAt < page.soonest) page.soonest = expiresAt
      }
      yield before - this.index.size
    }
  }

  #describe(page: Page, slot: number, state: State | undefined, expiresAt: number): void {
    if (state !== undefined) page.states ??= new Array<State | undefined>(PAGE_SIZE).fill(undefined)
    if (page.states !== undefined) page.states[slot & IN_PAGE] = state
    page.expiries[slot & IN_PAGE] = expiresAt
    if (expiresAt < page.soonest) page.soonest = expiresAt
  }
}

/** A place in a table and the state found there. Reused, so that a decision allocates nothing. */
export class Cursor {
  table!: Table
  slot = NO_SLOT
  now = 0
  #scratch = new State()
  state: State = this.#scratch
  #hash = 0
  #key = ''

  open(table: Table, hash: number, key: string, now: number): void {
    this.table = table
    this.now = now
    this.slot = table.index.find(hash, key)
    this.state = table.load(this.slot, this.#scratch, now)
    this.#hash = hash
    this.#key = key
  }

  /** Returns true if that added a key. */
  save(level: number): boolean {
    const { table, state, now } = this
    const isNew = this.slot === NO_SLOT
    if (isNew) {
      if (state.expiresAt <= now) return false
      this.slot = table.add(this.#hash, this.#key)
    }
    if (table.save(this.slot, state, level, now) && state === this.#scratch) this.#scratch = new State()
    return isNew
  }
}
