// What a replay finds. It is what --json prints, and the page shares it, so this file imports nothing.

export interface Spread {
  readonly window: 'second' | 'minute' | 'hour'
  readonly windowMs: number
  /** The most requests in one window, of the caller at each rank. */
  readonly median: number
  readonly p90: number
  readonly p99: number
  readonly p999: number
  readonly highest: number
  /** How many callers' most was 1, 2, up to 4, up to 8, and so on. */
  readonly histogram: readonly number[]
  /** The log is long and fine enough to suggest a limit for this window. */
  readonly isTelling: boolean
}

export interface HeavyCaller {
  readonly key: string
  readonly requests: number
  /** In the order of the spreads. */
  readonly peaks: readonly number[]
}

export interface Outcome {
  readonly name: string
  readonly refused: number
  readonly refusedCallers: number
  readonly top: readonly { readonly key: string; readonly requests: number; readonly refused: number }[]
  readonly firstRefusedAt: number | undefined
  readonly lastRefusedAt: number | undefined
  /** Refusals in each of the report's steps. */
  readonly timeline: readonly number[]
}

export interface Report {
  readonly requests: number
  readonly skippedLines: number
  readonly firstSkipped?: {
    readonly file: string
    readonly line: number
    readonly reason: string
    readonly text: string
  }
  readonly callers: number
  readonly from: number
  readonly to: number
  /** Requests in each step of `stepMs`, the first of which begins at `from`. */
  readonly timeline: readonly number[]
  readonly stepMs: number
  readonly spreads: readonly Spread[]
  readonly heaviest: readonly HeavyCaller[]
  readonly limits: readonly Outcome[]
  readonly notJudged: readonly { readonly name: string; readonly reason: string }[]
  /** What could mislead. */
  readonly notes: readonly string[]
}
