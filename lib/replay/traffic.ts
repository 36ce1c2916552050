import type { Spread } from './report.js'
import type { Requests } from './requests.js'

const MOST_STEPS = 60
const TOP = 10
const STEP_SECONDS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400]

/** The requests in order of time, and what can be said of them without any limit. */
export class Traffic {
  readonly requests: Requests
  readonly order: Uint32Array
  readonly from: number
  readonly to: number
  readonly stepMs: number
  /** By caller. An address that only users called from has none. */
  readonly totals: Uint32Array
  readonly timeline: number[]
  /** What the times are cut to: 1, 1,000 or 60,000. */
  readonly grainMs: number

  constructor(requests: Requests) {
    const { times, callerIds, count } = requests
    this.requests = requests
    this.order = requests.inOrder()
    this.from = times[this.order[0]!]!
    this.to = times[this.order[count - 1]!]!
    const leastSeconds = (this.to - this.from + 1) / 1000 / MOST_STEPS
    this.stepMs =
      1000 * (STEP_SECONDS.find((seconds) => seconds >= leastSeconds) ?? 86_400 * Math.ceil(leastSeconds / 86_400))
    this.totals = new Uint32Array(requests.keys.length)
    this.timeline = new Array<number>(this.stepOf(this.to) + 1).fill(0)
    let [wholeSeconds, wholeMinutes] = [0, 0]
    for (let place = 0; place < count; place++) {
      const time = times[place]!
      this.totals[callerIds[place]!]!++
      this.timeline[this.stepOf(time)]!++
      if (Number.isInteger(time / 1000)) wholeSeconds++
      if (Number.isInteger(time / 60_000)) wholeMinutes++
    }
    // One coarse file among fine ones makes its callers' bursts look larger too.
    const isOnMinutes = wholeMinutes === count && this.to - this.from > 60_000
    this.grainMs = isOnMinutes ? 60_000 : wholeSeconds > count / 10 ? 1000 : 1
  }

  stepOf(time: number): number {
    return Math.floor((time - this.from) / this.stepMs)
  }

  /** By caller, the most requests in any span of this length. */
  peaks(windowMs: number): Uint32Array {
    const { order } = this
    const { times, callerIds } = this.requests
    const peaks = new Uint32Array(this.totals.length)
    const inWindow = new Uint32Array(this.totals.length)
    for (let newest = 0, oldest = 0; newest < order.length; newest++) {
      const place = order[newest]!
      const caller = callerIds[place]!
      for (; times[order[oldest]!]! <= times[place]! - windowMs; oldest++) inWindow[callerIds[order[oldest]!]!]!--
      if (++inWindow[caller]! > peaks[caller]!) peaks[caller] = inWindow[caller]!
    }
    return peaks
  }

  spreadOf(window: Spread['window'], windowMs: number, peaks: Uint32Array): Spread {
    const sorted = peaks.filter((peak) => peak > 0).sort()
    const at = (thousandths: number): number => sorted[Math.ceil((thousandths * sorted.length) / 1000) - 1]!
    const binOf = (peak: number): number => Math.ceil(Math.log2(peak))
    const histogram = new Array<number>(binOf(at(1000)) + 1).fill(0)
    for (const peak of sorted) histogram[binOf(peak)]!++
    const isTelling = windowMs >= this.grainMs && (windowMs === 1000 || this.to - this.from >= 0.9 * windowMs)
    return {
      window,
      windowMs,
      median: at(500),
      p90: at(900),
      p99: at(990),
      p999: at(999),
      highest: at(1000),
      histogram,
      isTelling
    }
  }

  /** The callers with the highest counts above 0. Ties go by key, so that the order of the files changes nothing. */
  topOf(counts: Uint32Array): number[] {
    const { keys } = this.requests
    const least = Math.max(1, counts.toSorted().at(-TOP) ?? 1)
    const callers: number[] = []
    for (let caller = 0; caller < counts.length; caller++) if (counts[caller]! >= least) callers.push(caller)
    return callers.sort((a, b) => counts[b]! - counts[a]! || (keys[a]! < keys[b]! ? -1 : 1)).slice(0, TOP)
  }
}
