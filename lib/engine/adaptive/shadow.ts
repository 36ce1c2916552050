import type { Claim } from '../../algorithms/operation.js'
import { Detector } from './detector.js'

const COUNTING_MS = 2000
const MOST_CALLERS = 10_000

/** Estimates what a policy in shadow would refuse. It may hold nobody back, so it works out the queue instead. */
export class Shadow {
  readonly #maxWaitMs: number
  readonly #detector = new Detector()
  /** When all that would have been admitted would have started. */
  #busyUntil = 0
  /** Recent calls over their weight, by caller and in all. */
  readonly #demands = new Map<string, number>()
  #demand = 0
  #countsUntil = 0

  constructor(maxWaitMs: number) {
    this.#maxWaitMs = maxWaitMs
  }

  get limit(): number {
    return Math.ceil(this.#detector.overload?.fitting ?? Infinity)
  }

  /** `lagMs` is the wait that a busy CPU has caused already. */
  wouldRefuse(claim: Claim, weight: number, max: number, lagMs: number, now: number): boolean {
    const { overload, last } = this.#detector
    const throughput = Math.min(overload?.reading.throughput ?? Infinity, last ? max / last.latencyMs : Infinity)
    const waitMs = Math.max(0, this.#busyUntil - now)
    const isGreedy = waitMs + lagMs > 0 && this.#asksForMost(claim, weight, now)
    if (isGreedy && waitMs + lagMs > this.#maxWaitMs) return true
    this.#busyUntil = now + Math.min(waitMs + 1 / throughput, 2 * this.#maxWaitMs)
    return false
  }

  add(tookMs: number, inService: number, isCpuFull: boolean, now: number): void {
    this.#detector.add(tookMs, inService, isCpuFull, now)
  }

  /** Counts the call, and says whether its caller asks for about the mean or more. */
  #asksForMost({ space, key }: Claim, weight: number, now: number): boolean {
    if (now >= this.#countsUntil || this.#demands.size === MOST_CALLERS) {
      this.#demands.clear()
      this.#demand = 0
      this.#countsUntil = now + COUNTING_MS
    }
    const demand = (this.#demands.get(space + key) ?? 0) + 1 / weight
    this.#demands.set(space + key, demand)
    this.#demand += 1 / weight
    return demand * this.#demands.size >= 0.9 * this.#demand
  }
}
