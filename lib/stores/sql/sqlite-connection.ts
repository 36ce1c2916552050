interface Statement {
  get(...values: never[]): unknown
  run(...values: never[]): { changes: number | bigint }
}

/** What better-sqlite3 and `node:sqlite` have in common. */
export interface SqliteDatabase {
  prepare(sql: string): Statement
  exec(sql: string): unknown
}

type Runner = { [Method in keyof Statement]: (...values: (string | number)[]) => ReturnType<Statement[Method]> }

const BUSY = /is locked|within a transaction|connection is busy/
/** Another process's transaction is usually over sooner than a timer fires. */
const SPIN_MS = 2

/** Runs statements on the application's connection, and never blocks on a lock. */
export class SqliteConnection {
  readonly #database: SqliteDatabase
  readonly #timeoutMs: number
  readonly #statements = new Map<string, Runner>()

  constructor(database: SqliteDatabase, timeoutMs: number) {
    this.#database = database
    this.#timeoutMs = timeoutMs
  }

  exec(sql: string): void {
    this.#database.exec(sql)
  }

  /** It cannot begin within a transaction of the application's, and so waits for that to end. */
  transaction<T>(action: () => T, onProgress: () => void): Promise<T> {
    return this.whenFree(() => {
      this.statement('BEGIN IMMEDIATE').run()
      try {
        const result = action()
        this.statement('COMMIT').run()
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
  async whenFree<T>(action: () => T, onProgress: () => void): Promise<T> {
    const startedAt = performance.now()
    let knownVersion = ''
    let changedAt = startedAt
    // The calls that come meanwhile form the next batch.
    await new Promise(setImmediate)
    for (;;) {
      const busyTimeout = this.firstValue('PRAGMA busy_timeout')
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
      return this.firstValue('PRAGMA data_version')
    } catch {
      return ''
    }
  }

  firstValue(sql: string, ...values: (string | number)[]): string {
    return String(Object.values(this.statement(sql).get(...values) as object)[0])
  }

  statement(sql: string): Runner {
    if (!this.#statements.has(sql)) this.#statements.set(sql, this.#database.prepare(sql) as unknown as Runner)
    return this.#statements.get(sql)!
  }
}
