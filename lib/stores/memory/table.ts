import type { Rule } from '../../algorithms/rule.js'
import { State } from '../../algorithms/state.js'
import { monotonicMs } from '../../support/timers.js'
import { IN_PAGE, KeyIndex, NO_SLOT, PAGE_BITS, PAGE_SIZE, pagesToKeep } from './key-index.js'

/** A key's level says how much of its quota it has used. The lowest goes first when the store is full. */
const VACANT = 0
export const LOWEST = 1
export const PINNED = 255

// A packed state is six words in one cache line. The first two hold its expiry, as a double.
// One that never expires has held permits and nothing else, and keeps their number in USED.
const USED = 2
const CARRY = 3
const GENERATION = 4
const SPAN = 5
const WORDS = 6
const WORD_LIMIT = 2 ** 32

/** What the words cannot hold: a log of several segments, or a whole state that is out of the ordinary. */
type Rest = State | number[] | undefined

class Page {
  readonly words = new Uint32Array(PAGE_SIZE * WORDS)
  readonly expiries = new Float64Array(this.words.buffer)
  readonly levels = new Uint8Array(PAGE_SIZE)
  rests: Rest[] | undefined = undefined
  // Lower bounds that let sweeps and evictions skip the page.
  soonest = Infinity
  lowest = PINNED
}

/** The partitions of one rule. */
export class Table {
  readonly index = new KeyIndex()
  readonly #pages: Page[] = []
  readonly #census: Uint32Array
  readonly #rule: Rule
  /** The partitions that new keys share when the store is full. */
  overflow: Table | undefined = undefined
  /** No key expires before this. */
  soonest = Infinity
  readonly onSooner: () => void

  /** `census` counts keys per level, over all the tables that share it. `onSooner` hears when `soonest` falls. */
  constructor(rule: Rule, census: Uint32Array, onSooner: () => void) {
    this.#rule = rule
    this.#census = census
    this.onSooner = onSooner
  }

  /** Calendar rules run on the wall clock. */
  clock(): number {
    return this.#rule.calendar === undefined ? monotonicMs() : Date.now()
  }

  add(hash: number, key: string): number {
    const slot = this.index.add(hash, key)
    if (slot >> PAGE_BITS === this.#pages.length) this.#pages.push(new Page())
    return slot
  }

  /** Returns the slot's own state object if it has one, else `scratch`, filled in. */
  load(slot: number, scratch: State, now: number): State {
    const { words, expiries, rests } = this.#pages[slot >> PAGE_BITS]!
    const expiresAt = expiries[expiryAt(slot)]!
    if (expiresAt <= now) return scratch.clear()
    const rest = rests?.[slot & IN_PAGE]
    if (rest !== undefined && !Array.isArray(rest)) return rest
    const at = (slot & IN_PAGE) * WORDS
    const used = words[at + USED]!
    if (expiresAt === Infinity) {
      scratch.set(0, 0, 0, words[at + GENERATION]!, expiresAt).held = used
      return scratch
    }
    const stamp = expiresAt - words[at + SPAN]!
    scratch.set(used, stamp, words[at + CARRY]!, words[at + GENERATION]!, expiresAt)
    if (this.#rule.algorithm === 'sliding-window') scratch.log = rest ?? [Math.trunc(stamp), used]
    return scratch
  }

  save(slot: number, state: State, level: number, now: number): void {
    const page = this.#pages[slot >> PAGE_BITS]!
    const { expiresAt } = state
    if (expiresAt <= now) place(page, slot, undefined, -Infinity)
    else place(page, slot, pack(state, page, slot, now), expiresAt)
    if (level !== page.levels[slot & IN_PAGE]) this.setLevel(slot, level)
    if (expiresAt < this.soonest) {
      this.soonest = expiresAt
      this.onSooner()
    }
  }

  hasExpired(slot: number, now: number): boolean {
    return this.#pages[slot >> PAGE_BITS]!.expiries[expiryAt(slot)]! <= now
  }

  setLevel(slot: number, level: number): void {
    const page = this.#pages[slot >> PAGE_BITS]!
    const before = page.levels[slot & IN_PAGE]!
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
    for (let word = USED; word < WORDS; word++) {
      to.words[(slot & IN_PAGE) * WORDS + word] = from.words[(last & IN_PAGE) * WORDS + word]!
    }
    place(to, slot, from.rests?.[last & IN_PAGE], from.expiries[expiryAt(last)]!)
    this.setLevel(slot, from.levels[last & IN_PAGE]!)
    place(from, last, undefined, Infinity)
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
        const expiresAt = page.expiries[expiryAt(slot)]!
        if (expiresAt <= now) this.remove(slot)
        else if (expiresAt < page.soonest) page.soonest = expiresAt
      }
      yield before - this.index.size
    }
    this.soonest = this.#pages.reduce((soonest, page) => Math.min(soonest, page.soonest), Infinity)
  }
}

function pack(state: State, { words, rests }: Page, slot: number, now: number): Rest {
  const { used, held, carry, log } = state
  const span = held > 0 ? 0 : state.expiresAt - (log?.[0] ?? state.stamp)
  const isPlain = state.counted === 0 && state.blockedUntil <= now && (held === 0 || used === 0)
  if (!isPlain || span < 0 || span >= WORD_LIMIT || used + held >= WORD_LIMIT || carry >= WORD_LIMIT) {
    return state === rests?.[slot & IN_PAGE] ? state : state.copy()
  }
  const at = (slot & IN_PAGE) * WORDS
  words[at + USED] = used + held
  words[at + CARRY] = carry
  words[at + GENERATION] = state.generation
  words[at + SPAN] = span
  return log !== undefined && log.length > 2 ? log : undefined
}

function expiryAt(slot: number): number {
  return (slot & IN_PAGE) * (WORDS / 2)
}

function place(page: Page, slot: number, rest: Rest, expiresAt: number): void {
  if (rest !== undefined) page.rests ??= new Array<Rest>(PAGE_SIZE).fill(undefined)
  if (page.rests !== undefined) page.rests[slot & IN_PAGE] = rest
  page.expiries[expiryAt(slot)] = expiresAt
  if (expiresAt < page.soonest) page.soonest = expiresAt
}

/** A place in a table and the state found there. Reused, so that a decision allocates nothing. */
export class Cursor {
  table!: Table
  slot = NO_SLOT
  now = 0
  readonly #scratch = new State()
  state: State = this.#scratch
  #hash = 0
  #key = ''

  open(table: Table, hash: number, key: string, now: number): void {
    this.table = table
    this.now = now
    this.slot = table.index.find(hash, key)
    this.state = this.slot === NO_SLOT ? this.#scratch.clear() : table.load(this.slot, this.#scratch, now)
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
    table.save(this.slot, state, level, now)
    return isNew
  }
}
