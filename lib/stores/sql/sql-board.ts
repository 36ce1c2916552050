import { hash, randomUUID } from 'node:crypto'
import { StoreMisconfigured, StoreUnavailable } from '../../options/errors.js'
import { ignore } from '../../support/maybe-promise.js'
import { monotonicMs, within } from '../../support/timers.js'
import type { Board, Note } from '../board.js'
import type { CheckedTable } from './checked-table.js'
import { fromPlain, toPlain } from './format.js'
import type { Row, Table } from './table.js'

// No partition's id has a brace first.
const VERSION = '{version}'
const NOTES = '{note}'
const REPORTS = '{report}'
const NEVER = Number.MAX_SAFE_INTEGER
const TIMEOUT_MS = 3000

/** Notes and reports, as rows beside the counters. */
export class SqlBoard implements Board {
  readonly #table: CheckedTable
  #lastCall: Promise<unknown> = Promise.resolve()
  #answeredAt = 0

  constructor(table: CheckedTable) {
    this.#table = table
  }

  now(): number {
    return Date.now()
  }

  write({ id, text, expiresAt = NEVER }: Note, capacity: number): Promise<boolean> {
    return this.#call(async (table) => {
      const row = rowOf(NOTES, id, text, expiresAt)
      for (;;) {
        const version = await versionOf(table)
        const isFull = (await table.count(...rangeOf(NOTES))) >= capacity
        if (isFull && (await table.count(...rangeOf(row.id))) === 0) return false
        // The count stands only if nobody has written since.
        if (await replace(table, row, version)) return true
      }
    })
  }

  async erase(id: string): Promise<void> {
    await this.#call((table) => replace(table, rowOf(NOTES, id, '', 0), undefined))
  }

  read(knownVersion: string): Promise<{ version: string; notes?: Note[] }> {
    return this.#call(async (table) => {
      const version = await versionOf(table)
      if (version === knownVersion) return { version }
      return { version, notes: (await entriesOf(table, NOTES)).map(([id, text]) => ({ id, text })) }
    }, 'read')
  }

  async report(process: string, text: string, lifetimeMs: number): Promise<void> {
    const row = rowOf(REPORTS, process, text, 0)
    await this.#call((table) =>
      table.update([row.id], (_values, now) => [{ ...row, expiresAt: now + lifetimeMs }], ignore)
    )
  }

  reports(): Promise<Map<string, string>> {
    return this.#call(async (table) => new Map(await entriesOf(table, REPORTS)))
  }

  /** One call at a time, so that the board takes one connection at most. It fails once the database has gone silent. */
  async #call<T>(action: (table: Table) => Promise<T>, way: 'use' | 'read' = 'use'): Promise<T> {
    let isAbandoned = false
    const call = this.#lastCall.then(async () => {
      const value = isAbandoned ? undefined : await this.#table[way](action)
      if (!isAbandoned) this.#answeredAt = monotonicMs()
      return { value: value as T }
    })
    this.#lastCall = call.catch(ignore)
    try {
      do {
        const answer = await within(TIMEOUT_MS, call)
        if (answer !== undefined) return answer.value
      } while (monotonicMs() - this.#answeredAt < TIMEOUT_MS)
      isAbandoned = true
      throw new Error(`no answer within ${TIMEOUT_MS} ms`)
    } catch (error) {
      throw error instanceof StoreMisconfigured ? error : new StoreUnavailable((error as Error).message)
    }
  }
}

function rowOf(kind: string, name: string, text: string, expiresAt: number): Row {
  const value = `${toPlain(name)}^ ${toPlain(text)}`
  return { id: kind + hash('sha256', toPlain(name), 'base64url'), value, expiresAt: Math.ceil(expiresAt) }
}

function rangeOf(prefix: string): [from: string, to: string] {
  return [prefix, `${prefix}~`]
}

async function entriesOf(table: Table, kind: string): Promise<[name: string, text: string][]> {
  return (await table.list(...rangeOf(kind))).map(([, value]) => {
    const [name = '', text = ''] = value.split('^ ').map(fromPlain)
    return [name, text]
  })
}

async function versionOf(table: Table): Promise<string> {
  return (await table.list(...rangeOf(VERSION)))[0]?.[1] ?? ''
}

/** Writes the row and a new version, unless the version is another than expected. */
async function replace(table: Table, row: Row, expectedVersion: string | undefined): Promise<boolean> {
  let isCurrent = false
  const change = (values: ReadonlyMap<string, string>): Row[] => {
    isCurrent = expectedVersion === undefined || expectedVersion === (values.get(VERSION) ?? '')
    return isCurrent ? [row, { id: VERSION, value: randomUUID(), expiresAt: NEVER }] : []
  }
  await table.update([VERSION], change, ignore)
  return isCurrent
}
