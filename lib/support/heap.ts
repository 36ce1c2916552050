/** What an item needs to be in a heap. It can be in one at a time. */
interface Ranked {
  /** -1 while it is in none. */
  heapIndex: number
}

/** A binary heap from which any item can be removed, and in which any can change its rank. */
export class Heap<Item extends Ranked> {
  readonly items: Item[] = []
  readonly #precedes: (a: Item, b: Item) => boolean

  constructor(precedes: (a: Item, b: Item) => boolean) {
    this.#precedes = precedes
  }

  get first(): Item | undefined {
    return this.items[0]
  }

  add(item: Item): void {
    item.heapIndex = this.items.push(item) - 1
    this.update(item)
  }

  remove(item: Item): void {
    const last = this.items.at(-1)!
    this.#swap(item, last)
    this.items.pop()
    item.heapIndex = -1
    this.update(last)
  }

  /** The item's rank has changed. */
  update(item: Item): void {
    if (item.heapIndex < 0) return
    while (item.heapIndex > 0 && this.#precedes(item, this.#parentOf(item))) this.#swap(item, this.#parentOf(item))
    for (let child = this.#bestChildOf(item); child && this.#precedes(child, item); child = this.#bestChildOf(item)) {
      this.#swap(item, child)
    }
  }

  #parentOf({ heapIndex }: Item): Item {
    return this.items[(heapIndex - 1) >> 1]!
  }

  #bestChildOf({ heapIndex }: Item): Item | undefined {
    const left = this.items[2 * heapIndex + 1]
    const right = this.items[2 * heapIndex + 2]
    return right !== undefined && this.#precedes(right, left!) ? right : left
  }

  #swap(a: Item, b: Item): void {
    const { heapIndex } = a
    a.heapIndex = b.heapIndex
    b.heapIndex = heapIndex
    this.items[a.heapIndex] = a
    this.items[b.heapIndex] = b
  }
}
