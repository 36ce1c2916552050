import ms from 'ms'
import { memoize } from '../support/text.js'

export const DAY_MS = 86_400_000
export const LONGEST_DURATION_MS = 100 * 365.25 * DAY_MS
const LONGEST_TEXT = 1000

/** `1M` is a month to some people and a minute to others. */
export function isAmbiguousDuration(value: unknown): boolean {
  return typeof value === 'string' && /\d\s?M$/.test(value.trim())
}

/** Milliseconds from a number, or from text such as `'60000'` or `' 1 Minute '`. */
export function parseDuration(value: unknown): number | undefined {
  if (typeof value === 'number') return Number.isNaN(value) ? undefined : value
  return typeof value === 'string' && value.length <= LONGEST_TEXT ? parseText(value) : undefined
}

/** Memoized, because a call's options may hold a duration, and parsing one takes longer than a decision. */
const parseText = memoize((value): number | undefined => {
  const text = value.trim()
  const parsed: number | undefined = text === '' || isAmbiguousDuration(text) ? undefined : ms(text as ms.StringValue)
  // 1.1 s is 1100.0000000000002 ms in binary, which must not round up to 1101.
  return parsed === undefined ? undefined : Number(parsed.toPrecision(15))
}, 256)
