import { emptyState, type State } from '../../algorithms/state.js'

const PAGE_BITS = 8
const PAGE_SIZE = 1 << PAGE_BITS
const IN_PAGE = PAGE_SIZE - 1

// A packed state is six words, of which the first two hold its expiry as a double.
// One that never expires has held permits and nothing else, and keeps their number in USED.
const USED = 2
const CARRY = 3
const GENERATION = 4
const SPAN = 5
const WORDS = 6
const WORD_LIMIT = 2 ** 32
const NO_SLOT = PAGE_SIZE

/** What the words cannot hold: a log of several segments, or a whole state that is out of the ordinary. */
type Extra = State | number[] | undefined

class Page {
  readonly number: number
  readonly expiries = new Float64Array((PAGE_SIZE * (WORDS + 1)) / 2)
  /** The states, and after them a mark for each. A free slot's mark is the next free slot. */
  readonly words = new Uint32Array(this.expiries.buffer)
  extras: Extra[] | undefined = undefined
  firstFree = 0
  taken = 0

  constructor(number: number) {
    this.number = number
    for (let slot = 0; slot < PAGE_SIZE; slot++) this.words[markAt(slot)] = slot + 1
  }
}

/** Numbered places for states. They are packed into typed arrays, which are small and cost the collector nothing. */
export class Slots {
  readonly #pages: (Page | undefined)[] = []
  readonly #withRoom = new Set<Page>()
  readonly #freeNumbers: number[] = []

  allocate(): number {
    const page = this.#withRoom.values().next().value ?? this.#addPage()
    const slot = page.firstFree
    page.firstFree = page.words[markAt(slot)]!
    page.taken++
    if (page.firstFree === NO_SLOT) this.#withRoom.delete(page)
    return page.number * PAGE_SIZE + slot
  }

  free(slot: number): void {
    const page = this.#pageOf(slot)
    if (page.extras !== undefined) page.extras[slot & IN_PAGE] = undefined
    page.words[markAt(slot)] = page.firstFree
    page.firstFree = slot & IN_PAGE
    this.#withRoom.add(page)
    if (--page.taken > 0) return
    this.#withRoom.delete(page)
    this.#pages[page.number] = undefined
    this.#freeNumbers.push(page.number)
  }

  expiryOf(slot: number): number {
    return this.#pageOf(slot).expiries[expiryAt(slot)]!
  }

  /** A spare word for each slot, in which its table keeps the key's standing and age. */
  markOf(slot: number): number {
    return this.#pageOf(slot).words[markAt(slot)]!
  }

  setMark(slot: number, mark: number): void {
    this.#pageOf(slot).words[markAt(slot)] = mark
  }

  /** Returns the slot's own state object if it has one, else `scratch`, filled in. Undefined if it has expired. */
  load(slot: number, hasLog: boolean, scratch: State, now: number): State | undefined {
    const { words, expiries, extras } = this.#pageOf(slot)
    const expiresAt = expiries[expiryAt(slot)]!
    if (expiresAt <= now) return undefined
    const extra = extras?.[slot & IN_PAGE]
    if (extra !== undefined && !Array.isArray(extra)) return extra

    const at = (slot & IN_PAGE) * WORDS
    const isHeld = expiresAt === Infinity
    scratch.used = isHeld ? 0 : words[at + USED]!
    scratch.held = isHeld ? words[at + USED]! : 0
    scratch.stamp = isHeld ? 0 : expiresAt - words[at + SPAN]!
    scratch.carry = words[at + CARRY]!
    scratch.generation = words[at + GENERATION]!
    scratch.expiresAt = expiresAt
    scratch.blockedUntil = scratch.setAt = scratch.credited = scratch.carryWindowMs = 0
    scratch.log = hasLog ? (extra ?? [scratch.stamp, scratch.used]) : undefined
    scratch.holds = scratch.offences = undefined
    return scratch
  }

  save(slot: number, state: State, now: number): void {
    const page = this.#pageOf(slot)
    const { used, held, log, expiresAt } = state
    const span = held > 0 ? 0 : expiresAt - (log?.[0] ?? state.stamp)
    page.expiries[expiryAt(slot)] = expiresAt
    let extra: Extra
    if (expiresAt <= now) {
      extra = undefined
    } else if (span >= 0 && span < WORD_LIMIT && isOrdinary(state, now)) {
      const at = (slot & IN_PAGE) * WORDS
      page.words[at + USED] = used + held
      page.words[at + CARRY] = state.carry
      page.words[at + GENERATION] = state.generation
      page.words[at + SPAN] = span
      if (log !== undefined && log.length > 2) extra = log
    } else {
      extra = state === page.extras?.[slot & IN_PAGE] ? state : Object.assign(emptyState(), state)
    }
    if (extra !== undefined) page.extras ??= new Array<Extra>(PAGE_SIZE).fill(undefined)
    if (page.extras !== undefined) page.extras[slot & IN_PAGE] = extra
  }

  #pageOf(slot: number): Page {
    return this.#pages[slot >> PAGE_BITS]!
  }

  #addPage(): Page {
    const page = new Page(this.#freeNumbers.pop() ?? this.#pages.length)
    this.#pages[page.number] = page
    this.#withRoom.add(page)
    return page
  }
}

/** Whether the packed words can hold the state. */
function isOrdinary(state: State, now: number): boolean {
  const { used, held } = state
  if (state.blockedUntil > now || state.holds !== undefined || state.offences !== undefined) return false
  if (used > 0 && held > 0) return false
  return used + held < WORD_LIMIT && state.carry < WORD_LIMIT && state.credited === 0 && state.carryWindowMs === 0
}

function expiryAt(slot: number): number {
  return (slot & IN_PAGE) * (WORDS / 2)
}

function markAt(slot: number): number {
  return PAGE_SIZE * WORDS + (slot & IN_PAGE)
}
