import type { Claim } from '../../algorithms/operation.js'
import type { Rule } from '../../algorithms/rule.js'

const FORMAT = 'v1'
const SPACES = ['k', 'u', 'a', 'e']

/** Hash tags whose cluster slots are evenly spaced. Few enough to keep batches large. Part of the stored format. */
export const TAGS: readonly string[] = 'u0 qp dj wz d2 pv uh iy ly h9 uv q6 9s qn dt ha'.split(' ')

/** Depends on the partition key alone, so that all of one caller's limits share a slot. FNV-1a, top four bits. */
export function tagOf(key: string): number {
  let hash = 0x811c9dc5
  for (let index = 0; index < key.length; index++) hash = Math.imul(hash ^ key.charCodeAt(index), 0x01000193)
  return Math.imul(hash, 0x9e3779b1) >>> 28
}

/** Redis hashes the whole key when its first pair of braces is empty. */
export function defeatsTags(prefix: string): boolean {
  return /^[^{]*\{\}/.test(prefix)
}

export class Keys {
  readonly #prefix: string
  /** The start of a rule's keys, for each space and tag. */
  readonly #starts = new WeakMap<Rule, string[]>()

  constructor(prefix: string) {
    this.#prefix = `${prefix}${FORMAT}:`
  }

  ofClaim({ rule, space, key }: Claim): string {
    let starts = this.#starts.get(rule)
    if (starts === undefined) {
      starts = []
      this.#starts.set(rule, starts)
    }
    const tag = tagOf(key)
    const index = space * TAGS.length + tag
    starts[index] ??= [`${this.#prefix}{${TAGS[tag]}}`, rule.id, SPACES[space]].join(':')
    // UTF-8 cannot tell lone surrogates apart.
    return starts[index] + (key.isWellFormed() ? `:${key}` : JSON.stringify(key))
  }

  /** A key that belongs to no policy. */
  ofOwn(tag: number, name: string): string {
    return `${this.#prefix}{${TAGS[tag]}}::${name}`
  }
}
