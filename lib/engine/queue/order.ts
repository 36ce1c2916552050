import { type Linked, LinkedList } from '../../support/linked-list.js'

/** A call's place in time and rank. */
export interface Turn {
  readonly priority: number
  /** Rises with each call. */
  readonly arrival: number
}

export interface Ordered<Item> extends Turn, Linked<Item> {
  /** The permits that it waits for, for each of the queue's limits. */
  readonly costs: readonly number[]
}

/** The order in which a line serves its waiters. */
export interface Order<Item> extends Iterable<Item> {
  readonly first: Item | undefined
  /** The one to refuse when the line is over its limit. */
  readonly last: Item | undefined
  add(item: Item): void
  remove(item: Item): void
  /** Whether a call with this turn would have to wait behind somebody. */
  hasAhead(turn: Turn): boolean
  /** How many permits of one limit those ahead of it want. */
  costAhead(turn: Turn, limit: number): number
}

class Level<Item extends Linked<Item>> extends LinkedList<Item> {
  readonly priority: number
  readonly costs: number[] = []

  constructor(priority: number) {
    super()
    this.priority = priority
  }
}

const LEVELS_SUMMED = 100

/** Higher priorities first, and within one the oldest or the newest. */
export class ArrivalOrder<Item extends Ordered<Item>> implements Order<Item> {
  readonly #newestFirst: boolean
  /** Lowest priority first, so that the level that empties most often is the cheapest to drop. */
  readonly #levels: Level<Item>[] = []

  constructor(newestFirst: boolean) {
    this.#newestFirst = newestFirst
  }

  get first(): Item | undefined {
    return this.#levels.at(-1)?.first
  }

  get last(): Item | undefined {
    return this.#levels[0]?.last
  }

  *[Symbol.iterator](): Generator<Item, void> {
    for (let index = this.#levels.length - 1; index >= 0; index--) {
      for (let item = this.#levels[index]!.first; item !== undefined; item = item.next) yield item
    }
  }

  add(item: Item): void {
    const index = this.#indexOf(item.priority)
    if (this.#levels[index]?.priority !== item.priority) this.#levels.splice(index, 0, new Level(item.priority))
    const level = this.#levels[index]!
    level.insertAfter(this.#findPrevious(level, item), item)
    addCosts(level.costs, item.costs, 1)
  }

  remove(item: Item): void {
    const index = this.#indexOf(item.priority)
    const level = this.#levels[index]!
    level.remove(item)
    addCosts(level.costs, item.costs, -1)
    if (level.first === undefined) this.#levels.splice(index, 1)
  }

  hasAhead(turn: Turn): boolean {
    return this.first !== undefined && this.#precedes(this.first, turn)
  }

  /** It counts all of this priority and higher. Past LEVELS_SUMMED priorities it is a lower bound. */
  costAhead(turn: Turn, limit: number): number {
    if (!this.hasAhead(turn)) return 0
    const start = this.#indexOf(turn.priority)
    return this.#levels.slice(start, start + LEVELS_SUMMED).reduce((sum, { costs }) => sum + (costs[limit] ?? 0), 0)
  }

  #precedes(a: Turn, b: Turn): boolean {
    if (a.priority !== b.priority) return a.priority > b.priority
    return this.#newestFirst ? a.arrival > b.arrival : a.arrival < b.arrival
  }

  /** Searches from both ends: a newcomer belongs at one, and a waiter that comes back near the other. */
  #findPrevious(level: Level<Item>, item: Item): Item | undefined {
    let fromFront = level.first
    for (let fromBack = level.last; fromBack !== undefined; fromBack = fromBack.previous) {
      if (!this.#precedes(item, fromBack)) return fromBack
      if (this.#precedes(item, fromFront!)) return fromFront!.previous
      fromFront = fromFront!.next
    }
    return undefined
  }

  #indexOf(priority: number): number {
    let low = 0
    let high = this.#levels.length
    while (low < high) {
      const middle = (low + high) >> 1
      if (this.#levels[middle]!.priority < priority) low = middle + 1
      else high = middle
    }
    return low
  }
}

function addCosts(totals: number[], costs: readonly number[], sign: number): void {
  for (let limit = 0; limit < costs.length; limit++) totals[limit] = (totals[limit] ?? 0) + sign * (costs[limit] ?? 0)
}
