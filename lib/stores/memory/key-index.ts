import { randomFillSync } from 'node:crypto'
import type { Space } from '../../options/key.js'
import { detach } from '../../support/text.js'

export const PAGE_BITS = 9
export const PAGE_SIZE = 1 << PAGE_BITS
export const IN_PAGE = PAGE_SIZE - 1
export const NO_SLOT = -1

// A slot's links. Slot n also holds the head of bucket n.
const HEAD = 0
const NEXT = 1
const HASH = 2
const LINKS = 3

// A random weight for each position, so that callers cannot choose keys that pile up in one bucket.
const WEIGHTS = randomFillSync(new Int32Array(256))

/** The space is kept whole in the top bits, so equal hashes with equal keys are always one partition. */
export function hashKey(space: Space, key: string): number {
  let hash: number = space
  for (let index = 0; index < key.length; index++) {
    hash = (hash + Math.imul(key.charCodeAt(index) + 1, WEIGHTS[index & 255]!)) | 0
  }
  hash = Math.imul(hash ^ (hash >>> 16), 0x9e3779b1)
  return ((hash ^ (hash >>> 15)) >>> 4) | (space << 28)
}

/**
 * Numbers keys 0 to size - 1, with no gaps. A Map of a million keys stops the event loop for tens of
 * milliseconds when it grows; linear hashing adds and removes one bucket with each key instead.
 */
export class KeyIndex {
  size = 0
  /** One less than the smallest power of two that is at least `size`. */
  #mask = 0
  readonly #keys: string[][] = []
  readonly #links: Int32Array[] = []

  find(hash: number, key: string): number {
    if (this.size === 0) return NO_SLOT
    let slot = this.#get(this.#bucketOf(hash), HEAD)
    while (slot !== NO_SLOT) {
      const links = this.#links[slot >> PAGE_BITS]!
      const at = (slot & IN_PAGE) * LINKS
      if (links[at + HASH] === hash && this.#keys[slot >> PAGE_BITS]![slot & IN_PAGE] === key) return slot
      slot = links[at + NEXT]!
    }
    return NO_SLOT
  }

  add(hash: number, key: string): number {
    const slot = this.size++
    if (slot >> PAGE_BITS === this.#keys.length) {
      this.#keys.push(new Array<string>(PAGE_SIZE).fill(''))
      this.#links.push(new Int32Array(PAGE_SIZE * LINKS))
    }
    if (slot > this.#mask) this.#mask = this.#mask * 2 + 1
    this.#set(slot, HEAD, NO_SLOT)
    this.#redistribute(slot & (this.#mask >> 1))
    this.#place(slot, hash, detach(key))
    return slot
  }

  /** The key in the last slot takes the freed one. */
  remove(slot: number): void {
    const last = this.size - 1
    const lastKeys = this.#keys[last >> PAGE_BITS]!
    this.#unlink(slot)
    if (slot !== last) {
      this.#unlink(last)
      this.#place(slot, this.#get(last, HASH), lastKeys[last & IN_PAGE]!)
    }
    lastKeys[last & IN_PAGE] = ''
    this.size = last
    if (last <= (this.#mask + 1) / 2) this.#mask >>= 1
    this.#redistribute(last)
    if (this.#keys.length > pagesToKeep(last)) {
      this.#keys.pop()
      this.#links.pop()
    }
  }

  #bucketOf(hash: number): number {
    const bucket = hash & this.#mask
    // Drops the top bit of a bucket that is not there yet. A branch here would be unpredictable.
    return bucket & (this.#mask >> ((this.size - 1 - bucket) >>> 31))
  }

  #place(slot: number, hash: number, key: string): void {
    this.#keys[slot >> PAGE_BITS]![slot & IN_PAGE] = key
    this.#set(slot, HASH, hash)
    this.#link(slot)
  }

  #link(slot: number): void {
    const bucket = this.#bucketOf(this.#get(slot, HASH))
    this.#set(slot, NEXT, this.#get(bucket, HEAD))
    this.#set(bucket, HEAD, slot)
  }

  #unlink(slot: number): void {
    let previous = this.#bucketOf(this.#get(slot, HASH))
    let link = HEAD
    while (this.#get(previous, link) !== slot) {
      previous = this.#get(previous, link)
      link = NEXT
    }
    this.#set(previous, link, this.#get(slot, NEXT))
  }

  #redistribute(bucket: number): void {
    let slot = this.#get(bucket, HEAD)
    this.#set(bucket, HEAD, NO_SLOT)
    while (slot !== NO_SLOT) {
      const next = this.#get(slot, NEXT)
      this.#link(slot)
      slot = next
    }
  }

  #get(slot: number, link: number): number {
    return this.#links[slot >> PAGE_BITS]![(slot & IN_PAGE) * LINKS + link]!
  }

  #set(slot: number, link: number, value: number): void {
    this.#links[slot >> PAGE_BITS]![(slot & IN_PAGE) * LINKS + link] = value
  }
}

/** Includes the page of the next key, so that a size that hovers at a page's edge allocates nothing. */
export function pagesToKeep(size: number): number {
  return (size >> PAGE_BITS) + 1
}
