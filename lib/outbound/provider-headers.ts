// Reads how long a provider wants us to wait. Values are matched whole: parseInt('1h') is 1, and Date.parse('5') a date.
import { parseDictionary, parseList } from 'structured-headers'
import { parseDuration } from '../options/duration.js'
import { quirks } from './providers.js'

export type HeaderMap = ReadonlyMap<string, string>

const LONGEST_VALUE = 2000
const NUMBER = /^\d+(\.\d+)?$/
const ISO_DATE = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?$/i
const HTTP_DATE = /^[a-z]{3,9},? [a-z\d -]+ \d\d:\d\d:\d\d (GMT|UTC|\d{4})$/i
const DURATION = /^(\d+(\.\d+)?(ms|[smhd]))+$/
const RELEVANT = [
  /rate-?limit|retry-after|^(date|age)$/,
  ...quirks('quotaHeaders'),
  ...quirks('hiddenLimit').map(({ header }) => header)
]
const IGNORED = quirks('ignoredHeaders')
const WAIT_MS_HEADERS = quirks('waitMsHeaders').flat()
// Both are in September 2001. No delay is that long.
const EPOCH_SECONDS = 1e9
const EPOCH_MS = 1e12

/** The headers that matter here, from a `Headers`, a `Map` or a plain object. */
export function readHeaders(headers: unknown): HeaderMap {
  const found = new Map<string, string>()
  if (typeof headers !== 'object' || headers === null) return found
  const entries = Symbol.iterator in headers ? (headers as Iterable<unknown>) : Object.entries(headers)
  for (const entry of entries) {
    if (!Array.isArray(entry) || typeof entry[0] !== 'string') continue
    const name = entry[0].toLowerCase()
    const value: unknown = Array.isArray(entry[1]) ? entry[1].join(', ') : entry[1]
    const matches = (pattern: RegExp): boolean => pattern.test(name)
    if (!RELEVANT.some(matches) || IGNORED.some(matches)) continue
    if (typeof value !== 'string' && typeof value !== 'number') continue
    if (String(value).length <= LONGEST_VALUE) found.set(name, String(value).trim())
  }
  return found
}

/** The wait that the provider asks for outright. */
export function retryAfterMs(headers: HeaderMap): number | undefined {
  const precise = WAIT_MS_HEADERS.map((name) => headers.get(name) ?? '')
  const milliseconds = precise.find((value) => NUMBER.test(value))
  if (milliseconds !== undefined) return Number(milliseconds)
  const waitMs = timeUntil('retry-after', headers)
  // A moment that has passed says that the clocks disagree, not that the provider is ready.
  return waitMs === 0 && Number(headers.get('retry-after')) !== 0 ? undefined : waitMs
}

/** The time until the last of the quotas that are used up returns. */
export function exhaustedForMs(headers: HeaderMap): number | undefined {
  // The quota of a cached response is that of another time, and perhaps of another client.
  if (Number(headers.get('age')) > 0) return undefined
  const waits = ietfWaits(headers.get('ratelimit'))
  for (const [name, value] of headers) {
    if (!name.includes('remaining') || !NUMBER.test(value) || Number(value) >= 1) continue
    const resetAfter = timeUntil(name.replace('remaining', 'reset-after'), headers)
    waits.push(resetAfter ?? timeUntil(name.replace('remaining', 'reset'), headers))
  }
  return longest(waits)
}

/** For a refusal that names a reset but does not say what is left. */
export function bareResetMs(headers: HeaderMap): number | undefined {
  const resets = [...headers.keys()].filter(
    (name) => name.includes('reset') && !headers.has(name.replace(/reset(-after)?/, 'remaining'))
  )
  return longest(resets.map((name) => (headers.has(`${name}-after`) ? undefined : timeUntil(name, headers))))
}

function longest(waits: readonly (number | undefined)[]): number | undefined {
  const known = waits.filter((wait) => wait !== undefined)
  return known.length > 0 ? Math.max(...known) : undefined
}

/** `"name";r=0;t=30`, or the older drafts' `remaining=0, reset=30`. */
function ietfWaits(value: string | undefined): (number | undefined)[] {
  if (value === undefined) return []
  const wait = (remaining: unknown, seconds: unknown): number | undefined =>
    remaining === 0 && typeof seconds === 'number' && seconds >= 0 ? seconds * 1000 : undefined
  try {
    if (!/^[a-z]+=/.test(value)) return parseList(value).map(([, fields]) => wait(fields.get('r'), fields.get('t')))
    const fields = parseDictionary(value)
    return [wait(fields.get('remaining')?.[0], fields.get('reset')?.[0])]
  } catch {
    return []
  }
}

function timeUntil(name: string, headers: HeaderMap): number | undefined {
  // A proxy may have added the header a second time.
  const value = (headers.get(name) ?? '').replace(/^([\d.]+)(, ?\1)+$/, '$1')
  if (DURATION.test(value)) {
    const parts = value.match(/[\d.]+[a-z]+/g)!.map((part) => parseDuration(part) ?? Infinity)
    return parts.reduce((sum, part) => sum + part)
  }
  let moment = readDate(value)
  if (NUMBER.test(value)) {
    const number = Number(value)
    if (number < EPOCH_SECONDS) return number * 1000
    moment = number < EPOCH_MS ? number * 1000 : number
  }
  // The provider's clock is the one that its deadlines are on.
  return moment === undefined ? undefined : Math.max(0, moment - (readDate(headers.get('date') ?? '') ?? Date.now()))
}

/** A date without a zone is UTC, where Date.parse would take it as local. */
function readDate(value: string): number | undefined {
  const iso = ISO_DATE.exec(value)
  if (iso === null && !HTTP_DATE.test(value)) return undefined
  const hasZone = iso === null ? /(GMT|UTC)$/i.test(value) : iso[2] !== undefined
  const moment = Date.parse(hasZone ? value : `${value}${iso === null ? ' GMT' : 'Z'}`)
  return Number.isNaN(moment) ? undefined : moment
}
