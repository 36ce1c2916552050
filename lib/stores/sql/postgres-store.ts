import { InvalidClient } from '../../options/errors.js'
import type { SqlStoreOptions } from '../../options/schemas.js'
import type { Store } from '../store.js'
import { type Commit, hasCommitted, SERVER_START } from './postgres-commit.js'
import { type PostgresPool, type Query, withConnection } from './postgres-connection.js'
import { sqlStore } from './sql-store.js'
import { type Change, quoted, type Table } from './table.js'

const NOW = 'floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint'
/** Advisory locks need no row. Their number is bounded, as Postgres keeps them in a table of fixed size. */
const LOCKS = 1024
/** Credentials, a missing database or schema, rights, a read-only server, and a table of another shape. */
const MISTAKES = /^(28...|3D000|3F000|42501|25006|42703|42P10|42804|42883|22003|22P02)$/
const IDLE_TOO_LONG = '25P03'

/** Counters in Postgres, shared by every process with the same table. The pool stays yours to close. */
export function postgresStore(pool: PostgresPool, options: SqlStoreOptions = {}): Store {
  if (typeof pool?.connect !== 'function' || typeof pool.totalCount !== 'number') {
    throw new InvalidClient('postgresStore', 'it needs a Pool of pg, such as app.pg.pool')
  }
  return sqlStore('postgresStore', options, (name, timeoutMs) => new PostgresTable(pool, name, timeoutMs))
}

/**
 * Statements travel several to a round trip, which rules out parameters. Ids and values are plain text, with no quote
 * and no backslash, and so are safe as literals. Nothing outlasts a transaction, as PgBouncer requires.
 */
class PostgresTable implements Table {
  readonly #pool: PostgresPool
  readonly #name: string
  readonly #table: string
  readonly #timeoutMs: number
  /** The server must give up before we do: while it waits for a lock, it does not notice a closed connection. */
  readonly #limitLockWait: string

  constructor(pool: PostgresPool, name: string, timeoutMs: number) {
    this.#pool = pool
    this.#name = name
    this.#table = quoted(name)
    this.#timeoutMs = Math.min(Math.ceil(timeoutMs), 1e8)
    this.#limitLockWait = `SET LOCAL lock_timeout = ${5 * this.#timeoutMs}`
  }

  prepare(): Promise<void> {
    const table = this.#table
    return this.#connect(async (query) => {
      // A role that may not create tables is refused even "if not exists".
      if ((await query(`SELECT to_regclass('${table}')::text`))[0]![0] !== null) return
      await query(`${this.#limitLockWait}; SELECT pg_advisory_xact_lock(hashtext('fastify-rate-policies'), 0);
        CREATE TABLE IF NOT EXISTS ${table} (id text COLLATE "C" PRIMARY KEY, value text NOT NULL, expires_at bigint NOT NULL);
        CREATE INDEX IF NOT EXISTS ${quoted(`${this.#name.replace(/.*\./, '')}_expiry`)} ON ${table} (expires_at)`)
    })
  }

  async update(ids: readonly string[], change: Change, onProgress: () => void): Promise<void> {
    try {
      await this.#transaction(ids, change, onProgress)
    } catch (error) {
      // Our own event loop stalled, and Postgres rolled the transaction back. That is no outage.
      if ((error as { code?: string }).code !== IDLE_TOO_LONG) throw error
      await this.#transaction(ids, change, onProgress)
    }
  }

  async look(ids: readonly string[], change: Change): Promise<void> {
    const [now, found] = (await this.#query(`SELECT ${NOW}::text, ${this.#valuesOf(ids)}`))[0] as string[]
    change(toMap(found), Number(now))
  }

  list(from: string, to: string): Promise<[string, string][]> {
    return this.#query(`SELECT id, value ${this.#live(from, to)}`) as Promise<[string, string][]>
  }

  async count(from: string, to: string): Promise<number> {
    return Number((await this.#query(`SELECT count(*)::text ${this.#live(from, to)}`))[0]![0])
  }

  async sweep(limit: number): Promise<number> {
    const expired = `SELECT id FROM ${this.#table} WHERE expires_at <= (SELECT ${NOW}) ORDER BY expires_at LIMIT ${limit} FOR UPDATE SKIP LOCKED`
    return (await this.#query(`DELETE FROM ${this.#table} WHERE id = ANY(ARRAY(${expired})) RETURNING 1`)).length
  }

  isMistake({ code = '', message }: Error & { code?: string }): boolean {
    return MISTAKES.test(code) || /password|no such (database|user)|support SSL|after calling end/i.test(message)
  }

  async #transaction(ids: readonly string[], change: Change, onProgress: () => void): Promise<void> {
    let commit: Commit | undefined
    try {
      await this.#connect(async (query) => {
        const [now, transaction, serverStart, found] = (await query(this.#lockAndRead(ids)))[0] as string[]
        onProgress()
        const rows = change(toMap(found), Number(now))
        if (rows.length === 0) return void (await query('ROLLBACK'))
        commit = {
          transaction: transaction!,
          serverStart: serverStart!,
          table: this.#table,
          ids: rows.map(({ id }) => id)
        }
        await query(`INSERT INTO ${this.#table} (id, value, expires_at)
          VALUES ${rows.map(({ id, value, expiresAt }) => `('${id}','${value}',${expiresAt})`)}
          ON CONFLICT (id) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at; COMMIT`)
      })
    } catch (error) {
      if (commit === undefined || !(await hasCommitted(commit, this.#pool, this.#query))) throw error
    }
  }

  /** Locks are taken in order, so batches cannot deadlock. A process that freezes with them loses its connection. */
  #lockAndRead(ids: readonly string[]): string {
    const locks = [...new Set(ids.map(lockOf))].sort((a, b) => a - b)
    const lock = (number: number | string): string =>
      `pg_advisory_xact_lock('${this.#table}'::regclass::int, ${number})`
    return `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = ${this.#timeoutMs};
      ${this.#limitLockWait};
      SELECT ${locks.length === 1 ? lock(locks[0]!) : `count(${lock('n')}) FROM unnest('{${locks}}'::int[]) n`};
      SELECT ${NOW}::text, txid_current()::text, ${SERVER_START}, ${this.#valuesOf(ids)}`
  }

  #valuesOf(ids: readonly string[]): string {
    return `json_object_agg(id, value)::text FROM ${this.#table} WHERE id IN ('${ids.join("','")}')`
  }

  #live(from: string, to: string): string {
    return `FROM ${this.#table} WHERE id >= '${from}' AND id < '${to}' AND expires_at > (SELECT ${NOW})`
  }

  /** One statement, in a transaction of its own. */
  readonly #query: Query = (statement) => this.#connect((query) => query(`${this.#limitLockWait}; ${statement}`))

  #connect<T>(work: (query: Query) => Promise<T>): Promise<T> {
    return withConnection(this.#pool, 10 * this.#timeoutMs, work)
  }
}

function toMap(json: string | undefined): Map<string, string> {
  return new Map(Object.entries(JSON.parse(json ?? '{}') as Record<string, string>))
}

/** All processes must agree on this, so it is part of the format. */
function lockOf(id: string): number {
  let sum = 0
  for (let index = 0; index < id.length; index++) sum = (31 * sum + id.charCodeAt(index)) % LOCKS
  return sum
}
