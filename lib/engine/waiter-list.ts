import type { Policy } from './policy.js'
import type { Waiter } from './waiter.js'

/** Higher priority first, then the lower order. */
export interface Turn {
  readonly priority: number
  readonly order: number
}

interface Level {
  readonly priority: number
  first: Waiter | undefined
  last: Waiter | undefined
  readonly costs: number[]
}

const LEVELS_SUMMED = 100

export function precedes(a: Turn, b: Turn): boolean {
  return a.priority === b.priority ? a.order < b.order : a.priority > b.priority
}

/** The waiters of one partition, in the order of serving: a linked list for each priority. */
export class WaiterList {
  weight = 0
  /** Lowest priority first, so that the level that empties most often is the cheapest to drop. */
  readonly #levels: Level[] = []

  get first(): Waiter | undefined {
    return this.#levels[this.#levels.length - 1]?.first
  }

  get last(): Waiter | undefined {
    return this.#levels[0]?.last
  }

  *[Symbol.iterator](): Generator<Waiter, void> {
    for (let index = this.#levels.length - 1; index >= 0; index--) {
      for (let waiter = this.#levels[index]!.first; waiter !== undefined; waiter = waiter.next) yield waiter
    }
  }

  /** The permits wanted by all of this priority or higher. Past LEVELS_SUMMED priorities it is a lower bound. */
  costFrom(priority: number, policy: Policy): number {
    let total = 0
    const start = this.#indexOf(priority)
    for (let index = start; index < Math.min(this.#levels.length, start + LEVELS_SUMMED); index++) {
      total += this.#levels[index]!.costs[policy.queueIndex] ?? 0
    }
    return total
  }

  add(waiter: Waiter): void {
    const index = this.#indexOf(waiter.priority)
    if (this.#levels[index]?.priority !== waiter.priority) {
      this.#levels.splice(index, 0, { priority: waiter.priority, first: undefined, last: undefined, costs: [] })
    }
    const level = this.#levels[index]!
    // A newcomer belongs at one end, and a waiter that comes back or over from another line near one.
    let previous = level.last
    let next = level.first
    while (previous !== undefined && previous.order > waiter.order && next!.order < waiter.order) {
      previous = previous.previous
      next = next!.next
    }
    if (previous !== undefined && previous.order > waiter.order) previous = next!.previous
    next = previous === undefined ? level.first : previous.next
    this.#join(level, previous, waiter)
    this.#join(level, waiter, next)
    this.#tally(level, waiter, 1)
  }

  remove(waiter: Waiter): void {
    const index = this.#indexOf(waiter.priority)
    const level = this.#levels[index]!
    this.#join(level, waiter.previous, waiter.next)
    waiter.previous = waiter.next = undefined
    this.#tally(level, waiter, -1)
    if (level.first === undefined) this.#levels.splice(index, 1)
  }

  /** Lets `change` alter a waiter's weight and costs. */
  reweigh(waiter: Waiter, change: () => void): void {
    const level = this.#levels[this.#indexOf(waiter.priority)]!
    this.#tally(level, waiter, -1)
    change()
    this.#tally(level, waiter, 1)
  }

  #join(level: Level, previous: Waiter | undefined, next: Waiter | undefined): void {
    if (previous === undefined) level.first = next
    else previous.next = next
    if (next === undefined) level.last = previous
    else next.previous = previous
  }

  #tally({ costs }: Level, waiter: Waiter, sign: number): void {
    this.weight += sign * waiter.weight
    for (let index = 0; index < waiter.costs.length; index++) {
      costs[index] = (costs[index] ?? 0) + sign * (waiter.costs[index] ?? 0)
    }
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
