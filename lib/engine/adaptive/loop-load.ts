import { performance as system } from 'node:perf_hooks'

const SHORTEST_READING_MS = 2
/** One stall, such as a garbage collection, counts for no more than this. */
const MOST_COUNTED_MS = 20
const SATURATED_MS = 100
/** Below about nine tenths busy, idle time wins. */
const IDLE_WEIGHT = 10

/** How busy the event loop is, with work that started at any time. */
export class LoopLoad {
  /** How long it has gone nearly without a rest. */
  busyMs = 0
  #readAt = -Infinity
  #totalBusyMs = 0

  get isSaturated(): boolean {
    return this.busyMs > SATURATED_MS
  }

  read(now: number): void {
    const elapsedMs = now - this.#readAt
    if (elapsedMs < SHORTEST_READING_MS) return
    const totalBusyMs = system.now() - system.nodeTiming.idleTime
    const busyMs = Math.min(totalBusyMs - this.#totalBusyMs, elapsedMs)
    const change = Math.min(busyMs, MOST_COUNTED_MS) - IDLE_WEIGHT * (elapsedMs - busyMs)
    this.busyMs = Math.min(Math.max(this.busyMs + change, 0), 2 * SATURATED_MS)
    this.#readAt = now
    this.#totalBusyMs = totalBusyMs
  }
}
