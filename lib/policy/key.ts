import { hash } from 'node:crypto'
import { InvalidKey, showType } from '../support/errors.js'

/** Equal keys in different spaces are different partitions. */
export const Space = { custom: 0, user: 1, address: 2, everyone: 3 } as const
export type Space = (typeof Space)[keyof typeof Space]

const LONGEST_KEY = 128
const DIGEST_MARK = '#'

/** A partition key as stores get it: text of bounded length. */
export function readKey(value: unknown, place: string, what: string): string {
  if (typeof value === 'string') {
    // A key that looks like a digest is digested too, so that nobody can pose as a long key.
    if (value.length <= LONGEST_KEY && (value === '' || value.charCodeAt(0) !== DIGEST_MARK.charCodeAt(0))) return value
    // UTF-8 cannot tell lone surrogates apart.
    const digest = value.isWellFormed() ? sha256(value) : DIGEST_MARK + sha256(JSON.stringify(value))
    return DIGEST_MARK + digest
  }
  if (typeof value === 'number' && Number.isFinite(value)) return String(value)
  throw new InvalidKey(place, `${what} must be a string or a number, but is ${showType(value)}`)
}

function sha256(text: string): string {
  return hash('sha256', text, 'base64url')
}
