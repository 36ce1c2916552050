import { readKey } from '../options/key.js'
import { addressNormaliser, NO_ADDRESS } from '../plugin/address.js'
import { type Entry, firstOf, NAMES } from './entry.js'
import { Requests } from './requests.js'

export interface Choices {
  /** A plain name. */
  readonly key: string | undefined
  readonly forwarded: boolean
  readonly paths: readonly string[]
  readonly excludes: readonly string[]
  readonly ipv6Subnet: number
}

/** Filters entries, names their callers as the plugin would, and keeps them. */
export class Collector {
  readonly requests = new Requests()
  /** Requests that the filters left out, and those that had the `key`, a forwarded address and a path. */
  readonly counts = { filtered: 0, withKey: 0, forwarded: 0, withPath: 0 }
  readonly #choices: Choices
  readonly #normalise: (address: string) => string
  readonly #included: RegExp | undefined
  readonly #excluded: RegExp | undefined

  constructor(choices: Choices) {
    this.#choices = choices
    this.#normalise = addressNormaliser(choices.ipv6Subnet)
    this.#included = matcherOf(choices.paths)
    this.#excluded = matcherOf(choices.excludes)
  }

  /** Returns the request's place, unless it is filtered out or has no caller. */
  add(entry: Entry, time: number): number | 'filtered' | 'no caller' {
    const { key, forwarded } = this.#choices
    const user = textOf(key === undefined ? entry.user : entry.field(key))
    const forwardedAddress = forwarded ? this.#forwardedOf(entry) : undefined
    const address = forwardedAddress ?? textOf(entry.address)
    if (user === undefined && address === undefined) return 'no caller'
    if (user !== undefined) this.counts.withKey++
    if (forwardedAddress !== undefined) this.counts.forwarded++
    if (!this.#passes(entry)) {
      this.counts.filtered++
      return 'filtered'
    }
    const addressId = address === undefined ? undefined : this.#addressIdOf(address)
    const status = Number(entry.status) || 0
    if (user === undefined) return this.requests.add(time, addressId!, undefined, status)
    return this.requests.add(time, this.#userIdOf(user), addressId, status)
  }

  /** A host name stands for its address. */
  #addressIdOf(text: string): number {
    const known = this.requests.find(text, true)
    if (known !== undefined) return known
    const address = this.#normalise(text)
    return this.requests.idOf(address === NO_ADDRESS ? readKey(text.toLowerCase(), 'replay', 'a host') : address, true)
  }

  /** `--key` may name a field that holds addresses. */
  #userIdOf(text: string): number {
    const key = readKey(text, 'replay', 'the key')
    const known = this.requests.find(key, false)
    if (known !== undefined) return known
    return this.#normalise(text) === NO_ADDRESS ? this.requests.idOf(key, false) : this.#addressIdOf(text)
  }

  /** The first of the list, which is the client's. W3C logs write its spaces as + or %20. */
  #forwardedOf({ field }: Entry): string | undefined {
    const list = textOf(firstOf(field, NAMES.forwarded))?.split(/[,+\s]|%20/, 20)
    return list?.find((address) => this.#normalise(address) !== NO_ADDRESS)
  }

  #passes({ url }: Entry): boolean {
    if (this.#included === undefined && this.#excluded === undefined) return true
    // It may be a whole request line, or an absolute URL.
    const path = /^(?:[A-Z]+ )?(?:\w+:\/\/[^/\s]*)?(\/[^?#\s]*)/.exec(textOf(url) ?? '')?.[1]
    if (path === undefined) return this.#included === undefined
    this.counts.withPath++
    return (this.#included?.test(path) ?? true) && !this.#excluded?.test(path)
  }
}

/** Logs write a dash for nothing. */
function textOf(value: unknown): string | undefined {
  if (typeof value === 'number') return String(value)
  return typeof value === 'string' && value !== '' && value !== '-' ? value : undefined
}

function matcherOf(patterns: readonly string[]): RegExp | undefined {
  const toSource = (pattern: string): string =>
    pattern
      .trim()
      .replace(/^(?![/*])/, '/')
      .replace(/[^\w*]/g, '\\$&')
      .replace(/\*+/g, '.*')
  return patterns.length === 0 ? undefined : new RegExp(`^(?:${patterns.map(toSource).join('|')})$`)
}
