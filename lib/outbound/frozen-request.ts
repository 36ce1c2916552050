import { InvalidOption } from '../options/errors.js'

export type FetchInput = string | URL | Request

/** The arguments of a `fetch`, read at once as `fetch` would read them, to be sent later and perhaps again. */
export class FrozenRequest {
  /** The caller's own. */
  readonly signal: AbortSignal | undefined
  /** Its body is a stream, which can be sent only once. */
  readonly isOneShot: boolean
  readonly #request: Request
  #spare: Request | undefined

  constructor(input: FetchInput, init: RequestInit | undefined, place: string) {
    const misplaced = ['cost', 'key', 'maxWait'].find((name) => init?.[name as keyof RequestInit] !== undefined)
    if (misplaced !== undefined) {
      throw new InvalidOption(place, `${misplaced} belongs in the third argument: fetch(input, init, { ${misplaced} })`)
    }
    const body: unknown = init?.body
    this.isOneShot = typeof body === 'object' && body !== null && Symbol.asyncIterator in body
    this.signal = (init?.signal === undefined && input instanceof Request ? input.signal : init?.signal) ?? undefined
    this.#request = new Request(input, init?.signal ? withoutSignal(init) : init)
  }

  /** A `data:` or `blob:` URL reaches no provider. SDKs fetch such URLs to see what their `fetch` can do. */
  get isLocal(): boolean {
    return /^(data|blob):/.test(this.#request.url)
  }

  /** A copy whose body can be read. Only before the first `send`. */
  copy(): Request {
    return this.#request.clone()
  }

  async send(signal: AbortSignal | undefined, mayRepeat: boolean): Promise<Response> {
    const request = this.#request
    // With any option, fetch would reset these two.
    const options = { signal: signal ?? null, referrer: request.referrer, referrerPolicy: request.referrerPolicy }
    // A clone has no dispatcher, so a retry takes only the body from it.
    if (this.#spare !== undefined) return fetch(request, { ...options, body: await this.#spare.clone().arrayBuffer() })
    if (request.body !== null && mayRepeat) this.#spare = request.clone()
    return fetch(request, options)
  }
}

/** A Request adds a listener to its signal, and thousands of waiting calls may share one. `init` may have getters. */
function withoutSignal(init: RequestInit): RequestInit {
  return new Proxy({}, { get: (_target, name) => (name === 'signal' ? null : Reflect.get(init, name)) })
}
