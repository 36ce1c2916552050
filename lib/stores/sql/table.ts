import type { MaybePromise } from '../../support/maybe-promise.js'

/** Its id and value are in the plain text of format.ts. From `expiresAt` on it may be deleted. */
export interface Row {
  readonly id: string
  readonly value: string
  readonly expiresAt: number
}

/** Gets the values that exist, expired or not, and the database's time. Returns the rows to write. */
export type Change = (values: ReadonlyMap<string, string>, now: number) => readonly Row[]

/** All that differs between SQL databases: one table of ids, values and expiries. */
export interface Table {
  /** Creates the table if it is missing. */
  prepare(): Promise<void>
  /** Runs `change` while no other process can change these rows. `onProgress`: the database is alive, only busy. */
  update(ids: readonly string[], change: Change, onProgress: () => void): Promise<void>
  /** Runs `change` on the rows as they are, with no lock, and writes nothing. */
  look(ids: readonly string[], change: Change): Promise<void>
  /** The rows that have not expired, from the id `from` up to but without `to`. */
  list(from: string, to: string): MaybePromise<[id: string, value: string][]>
  count(from: string, to: string): MaybePromise<number>
  /** Deletes up to `limit` expired rows, and says how many. */
  sweep(limit: number): Promise<number>
  /** Whether the error comes of a set-up that cannot work. */
  isMistake(error: Error): boolean
}

/** A commit whose outcome could not be found out. After any other error, nothing has changed. */
export class CommitUnknown extends Error {}

/** The schema of the `table` option allows no quotes. */
export function quoted(name: string): string {
  return `"${name.toLowerCase().replace('.', '"."')}"`
}
