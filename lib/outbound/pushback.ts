import { bareResetMs, exhaustedForMs, readHeaders, retryAfterMs } from './provider-headers.js'

const FIRST_BACKOFF_MS = 1000
const LONGEST_BACKOFF_MS = 60_000

/** What a call's outcome asks of the throttle. */
export interface Pushback {
  /** The call was not served, and may be tried again. */
  isThrottled: boolean
  pauseMs: number
}

/** Where responses and the errors of common SDKs keep their status and headers. */
interface Outcome {
  status?: unknown
  statusCode?: unknown
  headers?: unknown
  response?: Outcome
  $response?: Outcome
}

const NOTHING: Outcome = {}

/** `verdict` is the application's own `isThrottled`. Its `false` stops the retry, but a 429 pauses all the same. */
export function readPushback(
  value: unknown,
  isError: boolean,
  verdict: boolean | undefined,
  attempt: number
): Pushback | undefined {
  try {
    return read(typeof value === 'object' && value !== null ? value : NOTHING, isError, verdict, attempt)
  } catch {
    // The value is the application's, and its getters may throw. Then it is no response.
    return undefined
  }
}

function read(outcome: Outcome, isError: boolean, verdict: boolean | undefined, attempt: number): Pushback | undefined {
  const response = outcome.response ?? outcome.$response
  const rawHeaders = outcome.headers ?? response?.headers
  // A result without headers is the application's data, whatever its `status` field says.
  if (rawHeaders === undefined && !isError && !verdict) return undefined

  const headers = readHeaders(rawHeaders)
  const status = [outcome.status, outcome.statusCode, response?.status, response?.statusCode].map(Number).find(Boolean)
  const exhaustedMs = exhaustedForMs(headers)
  const askedMs = retryAfterMs(headers)
  // GitHub also refuses with a 403, which only its headers tell from a real one.
  const isRefusal = status === 429 || (status === 403 && (askedMs ?? exhaustedMs) !== undefined)
  if (!isRefusal && !verdict) return exhaustedMs ? { isThrottled: false, pauseMs: exhaustedMs } : undefined
  const pauseMs = askedMs ?? (exhaustedMs || bareResetMs(headers) || backoffMs(attempt))
  return { isThrottled: verdict ?? true, pauseMs }
}

function backoffMs(attempt: number): number {
  return Math.min(FIRST_BACKOFF_MS * 2 ** attempt, LONGEST_BACKOFF_MS) * (0.5 + Math.random() / 2)
}
