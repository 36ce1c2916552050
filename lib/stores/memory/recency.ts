const ROUNDS_KEPT = 16
const ROUND_MASK = 2 ** 29 - 1

/**
 * Knows roughly how long each key of a group has been idle, at the cost of one number per key. Time passes in rounds,
 * and a round is over when an eighth of the keys have been used in it.
 */
export class Recency {
  size = 0
  round = 0
  /** How many keys were last used in each recent round. The oldest of these also counts all that came before. */
  #counts: number[] = []

  /** Counts a key that is used now, and returns its round. */
  add(): number {
    if (this.#counts.length === 0) this.#counts = new Array<number>(ROUNDS_KEPT).fill(0)
    if (this.#counts[this.round % ROUNDS_KEPT]! > this.size >> 3) this.#startRound()
    this.#counts[this.round % ROUNDS_KEPT]!++
    this.size++
    return this.round
  }

  remove(round: number): void {
    this.#counts[this.#indexOf(this.ageOf(round))]!--
    this.size--
  }

  ageOf(round: number): number {
    return Math.min((this.round - round) & ROUND_MASK, ROUNDS_KEPT - 1)
  }

  /** The greatest age that at least `count` keys have reached. */
  ageOfIdlest(count: number): number {
    let age = ROUNDS_KEPT
    for (let found = 0; found < count && age > 0; ) found += this.#counts[this.#indexOf(--age)]!
    return age
  }

  #indexOf(age: number): number {
    return (this.round - age) & (ROUNDS_KEPT - 1)
  }

  #startRound(): void {
    const oldest = this.#indexOf(ROUNDS_KEPT - 1)
    this.#counts[this.#indexOf(ROUNDS_KEPT - 2)]! += this.#counts[oldest]!
    this.#counts[oldest] = 0
    this.round = (this.round + 1) & ROUND_MASK
  }
}
