import cluster from 'node:cluster'
import { InvalidClient } from '../../options/errors.js'
import type { SqlStoreOptions } from '../../options/schemas.js'
import { ignore } from '../../support/maybe-promise.js'
import type { Store } from '../store.js'
import { sqlStore } from './sql-store.js'
import { SqliteConnection, type SqliteDatabase } from './sqlite-connection.js'
import { type Change, quoted, type Table } from './table.js'

const MISTAKE =
  /readonly|not a database|not open|unable to open|no such column|has no column|unknown database|reserved|has no file/

/** Counters in a SQLite file, shared by the processes of one machine. The database stays yours to close. */
export function sqliteStore(database: SqliteDatabase, options: SqlStoreOptions = {}): Store {
  // The sqlite3 package, which has `each`, looks alike but is asynchronous.
  if (typeof database?.prepare !== 'function' || typeof database.exec !== 'function' || 'each' in database) {
    throw new InvalidClient('sqliteStore', 'it needs a database of better-sqlite3 or node:sqlite')
  }
  return sqlStore('sqliteStore', options, (name, timeoutMs) => new SqliteTable(database, name, timeoutMs))
}

class SqliteTable implements Table {
  readonly #connection: SqliteConnection
  readonly #name: string
  readonly #table: string

  constructor(database: SqliteDatabase, name: string, timeoutMs: number) {
    this.#connection = new SqliteConnection(database, timeoutMs)
    this.#name = name
    this.#table = quoted(name)
  }

  prepare(): Promise<void> {
    // With a write-ahead log, readers and the writer never wait for each other.
    const sql = `PRAGMA journal_mode = WAL;
      CREATE TABLE IF NOT EXISTS ${this.#table} (id TEXT PRIMARY KEY, value TEXT NOT NULL, expires_at INTEGER NOT NULL) WITHOUT ROWID;
      CREATE INDEX IF NOT EXISTS ${quoted(`${this.#name}_expiry`)} ON ${quoted(this.#name.replace(/.*\./, ''))} (expires_at)`
    return this.#connection.whenFree(() => {
      if (cluster.isWorker && this.#connection.firstValue('SELECT max(file) FROM pragma_database_list') === '') {
        throw new Error('the database has no file, so each cluster worker would count alone')
      }
      this.#connection.exec(sql)
    }, ignore)
  }

  update(ids: readonly string[], change: Change, onProgress: () => void): Promise<void> {
    return this.#connection.transaction(() => this.#change(ids, change), onProgress)
  }

  look(ids: readonly string[], change: Change): Promise<void> {
    return this.#connection.whenFree(() => void change(this.#valuesOf(ids), Date.now()), ignore)
  }

  list(from: string, to: string): Promise<[string, string][]> {
    const sql = `SELECT json_group_array(json_array(id, value)) FROM ${this.#table} WHERE id >= ? AND id < ? AND expires_at > ?`
    return this.#connection.whenFree(
      () => JSON.parse(this.#connection.firstValue(sql, from, to, Date.now())) as [string, string][],
      ignore
    )
  }

  count(from: string, to: string): Promise<number> {
    const sql = `SELECT count(*) FROM ${this.#table} WHERE id >= ? AND id < ? AND expires_at > ?`
    return this.#connection.whenFree(() => Number(this.#connection.firstValue(sql, from, to, Date.now())), ignore)
  }

  sweep(limit: number): Promise<number> {
    const sql = `DELETE FROM ${this.#table} WHERE id IN (SELECT id FROM ${this.#table} WHERE expires_at <= ? LIMIT ${limit})`
    return this.#connection.transaction(() => Number(this.#connection.statement(sql).run(Date.now()).changes), ignore)
  }

  isMistake({ message }: Error): boolean {
    return MISTAKE.test(message)
  }

  #valuesOf(ids: readonly string[]): Map<string, string> {
    const read = `SELECT json_group_array(json_array(t.id, t.value)) FROM json_each(?) j JOIN ${this.#table} t ON t.id = j.value`
    return new Map(JSON.parse(this.#connection.firstValue(read, JSON.stringify(ids))) as [string, string][])
  }

  #change(ids: readonly string[], change: Change): void {
    const values = this.#valuesOf(ids)
    const write = this.#connection.statement(`INSERT INTO ${this.#table} (id, value, expires_at) VALUES (?, ?, ?)
      ON CONFLICT DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at`)
    // This leaves the index alone, which halves the pages that a batch writes.
    const rewrite = this.#connection.statement(`UPDATE ${this.#table} SET value = ? WHERE id = ? AND expires_at = ?`)
    for (const { id, value, expiresAt } of change(values, Date.now())) {
      if (!values.has(id) || !rewrite.run(value, id, expiresAt).changes) write.run(id, value, expiresAt)
    }
  }
}
