import { detach } from '../support/text.js'

const KEPT = 256
/** Events are counted one by one up to here, and then sampled, which keeps a busy policy's cost low. */
const EXACT_EVENTS = 32_768
const LARGEST_WEIGHT = 16

interface Entry {
  count: number
  /** The most that the key may have had before it got this entry. */
  readonly missed: number
}

/** Counts the commonest keys of a stream in fixed memory. A key with over a 256th of the events is never lost. */
export class HeavyHitters {
  #entries = new Map<string, Entry>()
  #missed = 0
  #events = 0
  #toSkip = 0

  add(key: string): void {
    this.#events++
    if (this.#toSkip-- > 0) return
    const weight = Math.min(Math.ceil(this.#events / EXACT_EVENTS), LARGEST_WEIGHT)
    // Random gaps, so that callers who take turns are not always missed or always hit.
    this.#toSkip = Math.floor(Math.random() * (2 * weight - 1))
    const entry = this.#entries.get(key)
    if (entry !== undefined) {
      entry.count += weight
      return
    }
    this.#entries.set(detach(key), { count: weight, missed: this.#missed })
    if (this.#entries.size === 2 * KEPT) this.#dropRarest()
  }

  top(limit: number): [key: string, count: number][] {
    const counts = [...this.#entries].map(([key, { count }]): [string, number] => [key, count])
    return counts.sort(([, a], [, b]) => b - a).slice(0, limit)
  }

  #dropRarest(): void {
    const mostOf = ({ count, missed }: Entry): number => count + missed
    this.#missed = new Float64Array([...this.#entries.values()].map(mostOf)).sort()[KEPT]!
    const kept = new Map<string, Entry>()
    for (const [key, entry] of this.#entries) if (mostOf(entry) > this.#missed) kept.set(key, entry)
    this.#entries = kept
  }
}
