import { type Calendar, SHORTEST_PERIOD_MS } from '../options/calendar.js'
import type { Shape } from '../options/limit.js'
import type { AlgorithmName, StoreErrorMode } from '../options/schemas.js'

/** All that a store needs to know of a policy. It never changes: an update makes a new rule with the same id. */
export interface Rule {
  /** Names the counters, the same in every process. */
  readonly id: string
  readonly algorithm: AlgorithmName
  /** For a calendar, its shortest period. Concurrency has no window. */
  readonly windowMs: number
  /** The window that the id names, which an update leaves as it is. 0 if it names none. */
  readonly idWindowMs: number
  readonly calendar: Calendar | undefined
  /** Its policy has calendars, or may have. In memory, other rules do not follow the system's clock when that is set. */
  readonly isOnWallClock: boolean
  readonly segmentMs: number
  /** 0 means "as many as max". */
  readonly refill: number
  readonly stepped: boolean
  /** A take holds its permits until they are released. Under a window, their time starts at the release. */
  readonly holds: boolean
  /** How soon the holds of a crashed process end. 0 means "the store's default". */
  readonly leaseMs: number
  /** How many overruns in a window start no block, and the durations of repeated blocks where they differ. */
  readonly tolerated: number
  readonly blockLadder: readonly number[] | undefined
  readonly shadow: boolean
  /** Callers wait for these permits, so a refusal must never be answered from a cache. */
  readonly queued: boolean
  readonly onStoreError: StoreErrorMode
}

/** What a rule takes from its policy besides the algorithm's options. */
export type Traits = Partial<
  Pick<Rule, 'isOnWallClock' | 'holds' | 'tolerated' | 'blockLadder' | 'shadow' | 'queued' | 'onStoreError'>
>

/** Names are escaped and the shape is spelled out, so no two policies, and no two shapes of one, share an id. */
export function ruleId(names: readonly string[], { algorithm, timeWindow, isAdaptive }: Shape): string {
  const path = names.map((name) =>
    JSON.stringify(name)
      .slice(1, -1)
      .replace(/[%:/{}]/g, encodeURIComponent)
  )
  const period = typeof timeWindow === 'object' ? timeWindow.period : (timeWindow ?? '')
  return [path.join('/'), `${isAdaptive ? 'a' : algorithm[0]}${period}`].join(':')
}

/** The window in milliseconds: for a calendar its shortest period, and 0 for concurrency. */
export function windowOf({ timeWindow = 0 }: Shape): number {
  return typeof timeWindow === 'object' ? SHORTEST_PERIOD_MS[timeWindow.period] : timeWindow
}

export function isConcurrency({ algorithm }: Pick<Rule, 'algorithm'>): boolean {
  return algorithm === 'concurrency'
}

export function compileRule(id: string, shape: Shape, traits: Traits = {}): Rule {
  const { algorithm, timeWindow, segments = 10 } = shape
  const windowMs = windowOf(shape)
  return {
    id,
    algorithm,
    windowMs,
    idWindowMs: Number(/\d*$/.exec(id)![0]),
    calendar: typeof timeWindow === 'object' ? timeWindow : undefined,
    isOnWallClock: traits.isOnWallClock ?? typeof timeWindow === 'object',
    segmentMs: Math.max(1, Math.floor(windowMs / segments)),
    refill: shape.refill ?? 0,
    stepped: shape.refillMode === 'step',
    holds: isConcurrency(shape) || (traits.holds ?? false),
    leaseMs: shape.leaseTime ?? 0,
    tolerated: traits.tolerated ?? 0,
    blockLadder: traits.blockLadder,
    shadow: traits.shadow ?? false,
    queued: traits.queued ?? false,
    onStoreError: traits.onStoreError ?? 'local'
  }
}
