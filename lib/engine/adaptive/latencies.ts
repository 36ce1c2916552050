/** How long some calls took. */
export class Latencies {
  count = 0
  totalMs = 0
  #sumOfSquares = 0

  add(ms: number): void {
    this.count++
    this.totalMs += ms
    this.#sumOfSquares += ms * ms
  }

  get meanMs(): number {
    return this.totalMs / this.count
  }

  /** The mean with each call weighted by its own length, which any number of quick calls leaves as it is. */
  get slowMs(): number {
    return this.totalMs > 0 ? this.#sumOfSquares / this.totalMs : 0
  }

  /** How many calls of that length they come to. */
  get slowCount(): number {
    return this.totalMs > 0 ? this.totalMs / this.slowMs : 0
  }

  /** The standard error of the mean, as a share of it. */
  get error(): number {
    return Math.sqrt(Math.max(0, 1 / this.slowCount - 1 / this.count))
  }
}
