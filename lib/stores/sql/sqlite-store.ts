import cluster from 'node:cluster'
import { InvalidClient } from '../../options/errors.js'
import * as schemas from '../../options/schemas.js'
import { validate } from '../../options/validate.js'
import { ignore } from '../../support/maybe-promise.js'
import type { Store } from '../store.js'
import { DEFAULT_TABLE, DEFAULT_TIMEOUT_MS, sqlStore } from './sql-store.js'
import { type Change, quoted, type Table } from './table.js'

interface Statement {
  get(...values: never[]): unknown
  all(...values: never[]): unknown[]
  run(...values: never[]): { changes: number | bigint }
}

/** What better-sqlite3 and `node:sqlite` have in common. */
export interface SqliteDatabase {
  prepare(sql: string): Statement
  exec(sql: string): unknown
}

type Runner = { [Method in keyof Statement]: (...values: (string | number)[]) => ReturnType<Statement[Method]> }

const BUSY = /is locked|within a transaction|connection is busy/
const MISTAKE =
  /readonly|not a database|not open|unable to open|no such column|has no column|unknown database|reserved|has no file/
/** Another process's transaction is usually over sooner than a timer fires. */
const SPIN_MS = 2

/** Counters in a SQLite file, shared by the processes of one machine. The database stays yours to close. */
export function sqliteStore(database: SqliteDatabase, options: schemas.SqlStoreOptions = {}): Store {
  // The sqlite3 package, which has `each`, looks alike but is asynchronous.
  if (typeof database?.prepare !== 'function' || typeof database.exec !== 'function' || 'each' in database) {
    throw new InvalidClient('sqliteStore', 'it needs a database of better-sqlite3 or node:sqlite')
  }
  const {
    table = DEFAULT_TABLE,
    timeout = DEFAULT_TIMEOUT_MS,
    ...rest
  } = validate(schemas.sqlStore, options, 'sqliteStore')
  return sqlStore(new SqliteTable(database, table, timeout), { timeout, ...rest })
}

class SqliteTable implements Table {
  readonly #database: SqliteDatabase
  readonly #name: string
  readonly #table: string
  readonly #timeoutMs: number
  readonly #statements = new Map<string, Runner>()

  constructor(database: SqliteDatabase, name: string, timeoutMs: number) {
    this.#database = database
    this.#name = name
    this.#table = quoted(name)
    this.#timeoutMs = timeoutMs
  }

  prepare(): Promise<void> {
    // With a write-ahead log, readers and the writer never wait for each other.
    const sql = `PRAGMA journal_mode = WAL;
      CREATE TABLE IF NOT EXISTS ${this.#table} (id TEXT PRIMARY KEY, value TEXT NOT NULL, expires_at INTEGER NOT NULL) WITHOUT ROWID;
      CREATE INDEX IF NOT EXISTS ${quoted(`${this.#name}_expiry`)} ON ${quoted(this.#name.replace(/.*\./, ''))} (expires_at)`
    return this.#whenFree(() => {
      if (cluster.isWorker && this.#valueOf('SELECT max(file) FROM pragma_database_list') === '') {
        throw new Error('the database has no file, so each cluster worker would count alone')
      }
      this.#database.exec(sql)
    }, ignore)
  }

  update(ids: readonly string[], change: Change, onProgress: () => void): Promise<void> {
    return this.#transaction(() => this.#change(ids, change), onProgress)
  }

  list(from: string, to: string): Promise<[string, string][]> {
    const sql = `SELECT json_group_array(json_array(id, value)) FROM ${this.#table} WHERE id >= ? AND id < ? AND expires_at > ?`
    return this.#whenFree(() => JSON.parse(this.#valueOf(sql, from, to, Date.now())) as [string, string][], ignore)
  }

  count(from: string, to: string): Promise<number> {
    const sql = `SELECT count(*) FROM ${this.#table} WHERE id >= ? AND id < ? AND expires_at > ?`
    return this.#whenFree(() => Number(this.#valueOf(sql, from, to, Date.now())), ignore)
  }

  sweep(limit: number): Promise<number> {
    const sql = `DELETE FROM ${this.#table} WHERE id IN (SELECT id FROM ${this.#table} WHERE expires_at <= ? LIMIT ${limit})`
    return this.#transaction(() => Number(this.#statement(sql).run(Date.now()).changes), ignore)
  }

  isMistake({ message }: Error): boolean {
    return MISTAKE.test(message)
  }

  #change(ids: readonly string[], change: Change): void {
    const read = `SELECT json_group_array(json_array(t.id, t.value)) FROM json_each(?) j JOIN ${this.#table} t ON t.id = j.value`
    const values = new Map(JSON.parse(this.#valueOf(read, JSON.stringify(ids))) as [string, string][])
    const write = this.#statement(`INSERT INTO ${this.#table} (id, value, expires_at) VALUES (?, ?, ?)
      ON CONFLICT DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at`)
    // This leaves the index alone, which halves the pages that a batch writes.
    const rewrite = this.#statement(`UPDATE ${this.#table} SET value = ? WHERE id = ? AND expires_at = ?`)
    for (const { id, value, expiresAt } of change(values, Date.now())) {
      if (!values.has(id) || !rewrite.run(value, id, expiresAt).changes) write.run(id, value, expiresAt)
    }
  }

  /** It cannot begin within a transaction of the application's, and so waits for that to end. */
  #transaction<T>(action: () => T, onProgress: () => void): Promise<T> {
    return this.#whenFree(() => {
      this.#statement('BEGIN IMMEDIATE').run()
      try {
        const result = action()
        this.#statement('COMMIT').run()
        return result
      } catch (error) {
        this.#rollBack()
        throw error
      }
    }, onProgress)
  }

  #rollBack(): void {
    try {
      this.#database.exec('ROLLBACK')
    } catch {
      // After some errors, such as a full disk, SQLite has rolled back already.
    }
  }

  /** Waits for another process's lock on the event loop, where SQLite's own busy timeout would block it. */
  async #whenFree<T>(action: () => T, onProgress: () => void): Promise<T> {
    const startedAt = performance.now()
    let knownVersion = ''
    let changedAt = startedAt
    // The calls that come meanwhile form the next batch.
    await new Promise(setImmediate)
    for (;;) {
      const busyTimeout = this.#valueOf('PRAGMA busy_timeout')
      try {
        this.#database.exec('PRAGMA busy_timeout = 0')
        return action()
      } catch (error) {
        if (!BUSY.test((error as Error).message)) throw error
        const version = this.#dataVersion()
        if (version !== knownVersion) {
          knownVersion = version
          changedAt = performance.now()
          onProgress()
        }
        if (performance.now() - changedAt > this.#timeoutMs) throw error
      } finally {
        this.#database.exec(`PRAGMA busy_timeout = ${busyTimeout}`)
      }
      await new Promise((resolve) =>
        performance.now() - startedAt < SPIN_MS ? setImmediate(resolve) : setTimeout(resolve, 1)
      )
    }
  }

  /** It changes when another process commits. */
  #dataVersion(): string {
    try {
      return this.#valueOf('PRAGMA data_version')
    } catch {
      return ''
    }
  }

  #valueOf(sql: string, ...values: (string | number)[]): string {
    return String(Object.values(this.#statement(sql).get(...values) as object)[0])
  }

  #statement(sql: string): Runner {
    if (!this.#statements.has(sql)) this.#statements.set(sql, this.#database.prepare(sql) as unknown as Runner)
    return this.#statements.get(sql)!
  }
}
