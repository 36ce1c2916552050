import { randomUUID } from 'node:crypto'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Pool } from 'pg'
import { startPostgres } from '../../scripts/postgres-server.js'

export const newTable = () => `t${randomUUID().replaceAll('-', '')}`

/** A Postgres server and a pool for the length of a test. */
export async function realPostgres(t) {
  const server = await startPostgres()
  const pool = new Pool({ connectionString: server.url, idleTimeoutMillis: 0 }).on('error', () => {})
  t.teardown(async () => {
    await pool.end()
    await server.stop()
  })
  return { server, pool }
}

export function newFile(t) {
  const folder = mkdtempSync(join(tmpdir(), 'frp-sqlite-'))
  t.teardown(() => rmSync(folder, { recursive: true, force: true }))
  return join(folder, 'limits.db')
}

/** A switch that makes a stand-in fail until the function that `cutOff` returns is called. */
function breaker() {
  let isCutOff = false
  return {
    check() {
      if (isCutOff) throw new Error('cut off')
    },
    cutOff() {
      isCutOff = true
      return () => {
        isCutOff = false
      }
    }
  }
}

/** A pool that runs the real SQL, but on this process's `Date.now()`. */
export function poolOnOurClock(pool) {
  const { check, cutOff } = breaker()
  const watched = {
    totalCount: 0,
    cutOff,
    calls: 0,
    open: 0,
    async connect() {
      check()
      watched.calls++
      watched.open++
      const client = await pool.connect()
      const onOurClock = (text) => text.replaceAll('extract(epoch FROM clock_timestamp()) * 1000', Date.now())
      return {
        query: (config) => client.query({ ...config, text: onOurClock(config.text) }),
        on: (...args) => client.on(...args),
        off: (...args) => client.off(...args),
        release(destroy) {
          watched.open--
          client.release(destroy)
        }
      }
    }
  }
  return watched
}

export function watchedDatabase(database) {
  const { check, cutOff } = breaker()
  const watched = {
    cutOff,
    calls: 0,
    open: 0,
    prepare: (sql) => database.prepare(sql),
    exec(sql) {
      check()
      watched.calls++
      database.exec(sql)
    }
  }
  return watched
}
