import type { Policy } from './policy.js'

/** Higher priority first, then the lower order. */
export interface Turn {
  readonly priority: number
  readonly order: number
}

export interface Member extends Turn {
  previous: this | undefined
  next: this | undefined
  /** Its share of the queue's limit. */
  weight: number
  /** The permits it waits for, by each policy's queueIndex. */
  costs: readonly number[]
}

interface Level<M> {
  readonly priority: number
  first: M | undefined
  last: M | undefined
  readonly costs: number[]
}

const LEVELS_SUMMED = 100

export function precedes(a: Turn, b: Turn): boolean {
  return a.priority === b.priority ? a.order < b.order : a.priority > b.priority
}

/** The waiters of one partition, in the order of serving: a linked list for each priority. */
export class Line<M extends Member> {
  weight = 0
  /** Lowest priority first, so that the level that empties most often is the cheapest to drop. */
  readonly #levels: Level<M>[] = []

  get first(): M | undefined {
    return this.#levels[this.#levels.length - 1]?.first
  }

  get last(): M | undefined {
    return this.#levels[0]?.last
  }

  *[Symbol.iterator](): Generator<M, void> {
    for (let index = this.#levels.length - 1; index >= 0; index--) {
      for (let member = this.#levels[index]!.first; member !== undefined; member = member.next) yield member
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

  add(member: M): void {
    const index = this.#indexOf(member.priority)
    if (this.#levels[index]?.priority !== member.priority) {
      this.#levels.splice(index, 0, { priority: member.priority, first: undefined, last: undefined, costs: [] })
    }
    const level = this.#levels[index]!
    // A newcomer belongs at one end, and a waiter that comes back or over from another line near one.
    let previous = level.last
    let next = level.first
    while (previous !== undefined && previous.order > member.order && next!.order < member.order) {
      previous = previous.previous
      next = next!.next
    }
    if (previous !== undefined && previous.order > member.order) previous = next!.previous
    next = previous === undefined ? level.first : previous.next
    this.#join(level, previous, member)
    this.#join(level, member, next)
    this.#tally(level, member, 1)
  }

  remove(member: M): void {
    const index = this.#indexOf(member.priority)
    const level = this.#levels[index]!
    this.#join(level, member.previous, member.next)
    member.previous = member.next = undefined
    this.#tally(level, member, -1)
    if (level.first === undefined) this.#levels.splice(index, 1)
  }

  /** Lets `change` alter a member's weight and costs. */
  reweigh(member: M, change: () => void): void {
    const level = this.#levels[this.#indexOf(member.priority)]!
    this.#tally(level, member, -1)
    change()
    this.#tally(level, member, 1)
  }

  #join(level: Level<M>, previous: M | undefined, next: M | undefined): void {
    if (previous === undefined) level.first = next
    else previous.next = next
    if (next === undefined) level.last = previous
    else next.previous = previous
  }

  #tally({ costs }: Level<M>, member: M, sign: number): void {
    this.weight += sign * member.weight
    for (let index = 0; index < member.costs.length; index++) {
      costs[index] = (costs[index] ?? 0) + sign * (member.costs[index] ?? 0)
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
