import type { MaybePromise } from '../support/maybe-promise.js'

export interface Note {
  readonly id: string
  readonly text: string
  /** In epoch milliseconds. From then on it may be dropped. */
  readonly expiresAt?: number
}

/** Where the processes that share a store leave notes for each other, apart from the counters. */
export interface Board {
  /** The time in epoch milliseconds. */
  now(): number
  /** Resolves with false if the board has `capacity` other notes that have not expired. */
  write(note: Note, capacity: number): MaybePromise<boolean>
  erase(id: string): MaybePromise<void>
  /** All the notes, unless they are still those of `knownVersion`. */
  read(knownVersion: string): MaybePromise<{ version: string; notes?: readonly Note[] }>
  /** Replaces this process's report. It lasts for `lifetimeMs`. */
  report(process: string, text: string, lifetimeMs: number): MaybePromise<void>
  /** The reports of all processes, by their names. */
  reports(): MaybePromise<ReadonlyMap<string, string>>
}
