import { DAY_MS } from '../options/duration.js'
import type { Calendar, Shape } from '../options/limit.js'
import type { AlgorithmName } from '../options/schemas.js'

/** All that a store needs to know of a policy. It never changes: an update makes a new rule with the same id. */
export interface Rule {
  /** Names the counters, the same in every process. */
  readonly id: string
  readonly algorithm: AlgorithmName
  /** 0 for concurrency; the shortest month for calendar months. */
  readonly windowMs: number
  readonly calendar: Calendar | undefined
  readonly segmentMs: number
  /** 0 means "as many as max". */
  readonly refill: number
  readonly stepped: boolean
  /** Permits are held until released. On a rule with a window, their time starts at the release. */
  readonly holds: boolean
  /** 0 means "the store's default". */
  readonly leaseMs: number
  readonly shadow: boolean
  /** Callers wait for these permits, so a refusal must never be answered from a cache. */
  readonly queued: boolean
}

const CALENDAR_MS: Record<Calendar, number> = { hour: 3_600_000, day: DAY_MS, month: 28 * DAY_MS }

/** Names are escaped and the shape is spelled out, so no two policies, and no two shapes of one, share an id. */
export function ruleId(names: readonly string[], { algorithm, timeWindow }: Shape): string {
  const path = names.map((name) =>
    JSON.stringify(name)
      .slice(1, -1)
      .replace(/[%:/{}]/g, encodeURIComponent)
  )
  const period = typeof timeWindow === 'object' ? timeWindow.calendar : (timeWindow ?? '')
  return [path.join('/'), `${algorithm[0]}${period}`].join(':')
}

export function windowOf({ timeWindow = 0 }: Shape): number {
  return typeof timeWindow === 'object' ? CALENDAR_MS[timeWindow.calendar] : timeWindow
}

export function compileRule(id: string, shape: Shape, traits: Pick<Rule, 'holds' | 'shadow' | 'queued'>): Rule {
  const { algorithm, timeWindow, segments = 10 } = shape
  const windowMs = windowOf(shape)
  return {
    id,
    algorithm,
    windowMs,
    calendar: typeof timeWindow === 'object' ? timeWindow.calendar : undefined,
    segmentMs: Math.max(1, Math.floor(windowMs / segments)),
    refill: shape.refill ?? 0,
    stepped: shape.refillMode === 'step',
    holds: traits.holds,
    leaseMs: shape.leaseTime ?? 0,
    shadow: traits.shadow,
    queued: traits.queued
  }
}
