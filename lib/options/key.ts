import { hash } from 'node:crypto'
import { InvalidKey, showType } from './errors.js'

/** Equal keys in different spaces are different partitions. */
export const Space = { custom: 0, user: 1, address: 2, everyone: 3 } as const
export type Space = (typeof Space)[keyof typeof Space]

const LONGEST_KEY = 128

/** A partition key as stores get it: text of bounded length. */
export function readKey(value: unknown, place: string, what: string): string {
  // A key that looks like a digest is digested too, so that nobody can pose as a long key.
  if (typeof value === 'string') return value.length > LONGEST_KEY || value[0] === '#' ? digest(value) : value
  if (typeof value === 'number' && Number.isFinite(value)) return String(value)
  throw new InvalidKey(place, `${what} must be a string or a number, but is ${showType(value)}`)
}

/** A key that was too long to keep. Limiters take it in place of the original. */
export interface Digest {
  readonly digest: string
}

/** A partition, as the plugin's limiters take it. */
export type PartitionKey = string | number | Digest | { user: string | number | Digest } | { ip: string } | undefined

/** Like `readKey`, for a key that may have come from `publicKey`. */
export function readLimiterKey(value: unknown, place: string, what: string): string {
  return isDigest(value) ? value.digest : readKey(value, place, what)
}

export function isDigest(value: unknown): value is Digest {
  return typeof value === 'object' && value !== null && /^##?[\w-]{43}$/.test(Reflect.get(value, 'digest') as string)
}

export function publicKey(space: Space, key: string): PartitionKey {
  if (space === Space.address) return { ip: key }
  if (space === Space.everyone) return undefined
  const shown = key[0] === '#' ? { digest: key } : key
  return space === Space.user ? { user: shown } : shown
}

function digest(key: string): string {
  // UTF-8 cannot tell lone surrogates apart.
  return key.isWellFormed() ? `#${sha256(key)}` : `##${sha256(JSON.stringify(key))}`
}

function sha256(text: string): string {
  return hash('sha256', text, 'base64url')
}
