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

function digest(key: string): string {
  // UTF-8 cannot tell lone surrogates apart.
  return key.isWellFormed() ? `#${sha256(key)}` : `##${sha256(JSON.stringify(key))}`
}

function sha256(text: string): string {
  return hash('sha256', text, 'base64url')
}
