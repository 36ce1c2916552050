import { InvalidOption } from '../options/errors.js'
import type { Clean } from '../options/validate.js'
import { ignore } from '../support/maybe-promise.js'
import type { CallHooks, Scheduler } from './scheduler.js'
import type { CallOptions } from './schemas.js'

/** A body up to this size arrives, and frees its permit, even if nobody reads it. */
const READ_AHEAD_BYTES = 1 << 20

/** AbortSignal.any holds its sources weakly, so a timeout could be collected while the body is being read. */
const sourcesOf = new WeakMap<ReadableStream, AbortSignal[]>()

export function fetchThrough(
  scheduler: Scheduler,
  input: string | URL | Request,
  init: RequestInit | undefined,
  options: Clean<CallOptions>
): Promise<Response> {
  const misplaced = ['cost', 'key', 'maxWait'].find((name) => init?.[name as keyof RequestInit] !== undefined)
  if (misplaced !== undefined) {
    throw new InvalidOption(
      scheduler.place,
      `${misplaced} belongs in the third argument: fetch(input, init, { ${misplaced} })`
    )
  }
  const sources = [init?.signal ?? (input instanceof Request ? input.signal : undefined), options.signal]
  const signals = sources.filter((source) => source !== undefined)
  const signal = signals.length > 1 ? AbortSignal.any(signals) : signals[0]
  const body: unknown = init?.body
  const isOneShot = typeof body === 'object' && body !== null && Symbol.asyncIterator in body
  let transfer: Promise<void> | undefined

  const send = async (): Promise<Response> => {
    const request = input instanceof Request && input.body !== null ? input.clone() : input
    const response = await fetch(request, signal ? { ...init, signal } : init)
    transfer = undefined
    if (response.body === null) return response
    sourcesOf.set(response.body, signals)
    // A Response cannot be built with a status that HTTP does not define.
    if (response.status > 599 || !scheduler.limits.hasConcurrency) return response
    const relay = new TransformStream({}, {}, new ByteLengthQueuingStrategy({ highWaterMark: READ_AHEAD_BYTES }))
    transfer = response.body.pipeTo(relay.writable).catch(ignore)
    sourcesOf.set(relay.readable, signals)
    return withBody(response, relay.readable)
  }
  const hooks: CallHooks = {
    retries: isOneShot ? 0 : undefined,
    discard: (response) => void (response as Response).body?.cancel().catch(ignore),
    tail: () => transfer
  }
  return scheduler.submit(send, { ...options, signal }, hooks) as Promise<Response>
}

function withBody(response: Response, body: ReadableStream): Response {
  const kept = (['url', 'redirected', 'type', 'statusText'] as const).map((name) => [name, { value: response[name] }])
  const copy = new Response(body, { status: response.status, headers: response.headers })
  return Object.defineProperties(copy, Object.fromEntries(kept))
}
