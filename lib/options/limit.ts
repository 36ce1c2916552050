import type { Static, TObject } from 'typebox'
import { type Calendar, type CalendarOptions, readCalendar } from './calendar.js'
import type { Schema } from './compile.js'
import { InvalidOption } from './errors.js'
import type { AlgorithmName } from './schemas.js'
import * as schemas from './schemas.js'
import { type Clean, type Hints, isRecord, validate } from './validate.js'

/** The algorithms' options, validated. */
export interface Shape {
  algorithm: AlgorithmName
  timeWindow?: number | Calendar
  segments?: number
  refill?: number
  refillMode?: 'continuous' | 'step'
  maxHold?: number
  leaseTime?: number
  /** A limit on concurrency that finds its own number, between `min` and `max`. */
  isAdaptive?: boolean
  min?: number
}

const ALGORITHM_HINTS: Hints = {
  timeWindow: 'A concurrency limit has no window',
  segments: "It belongs to algorithm: 'sliding-window'",
  refill: "It belongs to algorithm: 'token-bucket'",
  refillMode: "It belongs to algorithm: 'token-bucket'",
  maxHold: "It belongs to algorithm: 'concurrency'",
  leaseTime: "It belongs to algorithm: 'concurrency'",
  min: "It belongs to algorithm: 'adaptive'",
  weight: "It belongs to algorithm: 'adaptive'"
}

export const ADAPTIVE_HINTS: Hints = {
  timeWindow: 'An adaptive policy has no window. Select a second policy for the quota',
  cost: 'An adaptive policy measures what each call costs. To give a caller a larger share, write weight'
}

export function isAdaptive(options: unknown, place: string): boolean {
  if (!isRecord(options)) return false
  return validate(schemas.policyChoice, { algorithm: options.algorithm }, place).algorithm === 'adaptive'
}

/** `schema` is `schemas.adaptive`, plus the options that a limiter or a route adds to it. */
export function validateAdaptive<Options extends TObject>(
  schema: Options,
  options: unknown,
  place: string
): Omit<Clean<Static<Options>>, 'algorithm' | 'max'> & Shape & { max: number } {
  const clean = validate(schema, options, place, ADAPTIVE_HINTS)
  const { min = 1, max = Infinity } = clean as { min?: number; max?: number }
  if (min > max) throw new InvalidOption(place, `min (${min}) must not be above max (${max})`)
  return { ...clean, algorithm: 'concurrency', isAdaptive: true, max }
}

/** Validates options made of one algorithm's own and those in `common`. */
export function validateLimit<Common extends TObject>(
  common: Common,
  options: unknown,
  place: string,
  hints?: Hints,
  defaultAlgorithm: AlgorithmName = 'fixed-window'
): Clean<Static<Common>> & Shape {
  const choice = isRecord(options) ? { algorithm: options.algorithm } : options
  const { algorithm = defaultAlgorithm } = validate(schemas.algorithmChoice, choice, place)
  const schema = merge(common, schemas.algorithms[algorithm])
  const clean = validate(schema, { ...(options as object), algorithm }, place, { ...ALGORITHM_HINTS, ...hints })
  const { timeWindow } = clean as { timeWindow?: number | CalendarOptions }
  if (typeof timeWindow === 'object') Object.assign(clean, { timeWindow: readCalendar(timeWindow, place) })
  return clean as unknown as Clean<Static<Common>> & Shape
}

/** A window or a refill that a call brings, in place of its policy's. */
export type Rate = Pick<Shape, 'timeWindow' | 'refill'>

export function readRate(options: object, { algorithm, timeWindow: own }: Shape, place: string): Rate {
  const { timeWindow, refill } = validate(schemas.rate, options, place)
  if (refill !== undefined && algorithm !== 'token-bucket') {
    throw new InvalidOption(place, "refill belongs to algorithm: 'token-bucket'")
  }
  if (timeWindow !== undefined && algorithm === 'concurrency')
    throw new InvalidOption(place, ALGORITHM_HINTS.timeWindow)
  if (typeof timeWindow !== 'object') return { timeWindow, refill }
  if (algorithm === 'fixed-window' && typeof own !== 'number') return { timeWindow: readCalendar(timeWindow, place) }
  throw new InvalidOption(place, 'a calendar needs a fixed window whose own timeWindow is a calendar or a function')
}

/** Each schema checks its own options, and `common` refuses those that belong to neither. */
function merge(common: TObject, own: TObject): TObject {
  const check = (options: object): boolean =>
    [common, own].every((schema) => {
      const share = Object.entries(options).filter(([key]) => Object.hasOwn(own.properties, key) === (schema === own))
      return (schema as unknown as Schema).check(Object.fromEntries(share))
    })
  const required = [...(common.required ?? []), ...(own.required ?? [])]
  return { properties: { ...common.properties, ...own.properties }, required, check } as unknown as TObject
}
