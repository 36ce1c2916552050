import { detach } from '../../support/text.js'

const SPLIT_AT = 32_768
const MAP_BITS = 6

/** Maps keys to slots. One Map of a million keys stops the event loop when it grows, so a large one is split in 64. */
export class KeyMap {
  size = 0
  #maps = [new Map<string, number>()]
  #nextMap = 0

  get(key: string): number | undefined {
    return this.#mapOf(key).get(key)
  }

  add(key: string, slot: number): void {
    if (this.size++ === SPLIT_AT && this.#maps.length === 1) this.#split()
    this.#mapOf(key).set(detach(key), slot)
  }

  delete(key: string): void {
    this.#mapOf(key).delete(key)
    this.size--
  }

  /** All the Maps, starting with the one at which the last walk stopped. */
  *maps(): Generator<ReadonlyMap<string, number>, void> {
    const maps = this.#maps
    const start = this.#nextMap
    for (let step = 0; step < maps.length; step++) {
      this.#nextMap = (start + step) % maps.length
      yield maps[this.#nextMap]!
    }
  }

  #mapOf(key: string): Map<string, number> {
    return this.#maps[this.#maps.length === 1 ? 0 : spread(key)]!
  }

  #split(): void {
    const whole = this.#maps[0]!
    this.#maps = Array.from({ length: 1 << MAP_BITS }, () => new Map<string, number>())
    for (const [key, slot] of whole) this.#mapOf(key).set(key, slot)
    // A sweep may be under way in it.
    whole.clear()
  }
}

/** Reads the last characters, where counters differ, and a few others, for keys with one ending such as a domain. */
function spread(key: string): number {
  const { length } = key
  let hash = length
  for (let back = 1; back <= length; back += back < 3 ? 1 : (length >> 3) + 1) {
    hash = Math.imul(hash ^ key.charCodeAt(length - back), 0x9e3779b1)
  }
  return hash >>> (32 - MAP_BITS)
}
