/** What an item needs to be in a list. It can be in one at a time. */
export interface Linked<Item> {
  previous: Item | undefined
  next: Item | undefined
}

/** A list that adds and removes anywhere in constant time, and allocates nothing. */
export class LinkedList<Item extends Linked<Item>> {
  first: Item | undefined = undefined
  last: Item | undefined = undefined

  has(item: Item): boolean {
    return item.previous !== undefined || item === this.first
  }

  /** With no `previous`, the item goes first. */
  insertAfter(previous: Item | undefined, item: Item): void {
    const next = previous === undefined ? this.first : previous.next
    this.#join(previous, item)
    this.#join(item, next)
  }

  remove(item: Item): void {
    this.#join(item.previous, item.next)
    item.previous = item.next = undefined
  }

  #join(previous: Item | undefined, next: Item | undefined): void {
    if (previous === undefined) this.first = next
    else previous.next = next
    if (next === undefined) this.last = previous
    else next.previous = previous
  }
}
