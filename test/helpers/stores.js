import { createHash, randomUUID } from 'node:crypto'
import FakeTimers from '@sinonjs/fake-timers'
import Database from 'better-sqlite3'
import { memoryStore, postgresStore, redisStore, sqliteStore } from 'fastify-rate-policies/core'
import { Redis } from 'ioredis'
import { sha as realSha, source } from '../../dist/lib/stores/redis/script.js'
import { startRedis } from '../../scripts/redis-server.js'
import { newTable, poolOnOurClock, realPostgres, watchedDatabase } from './sql.js'

/** In the future, because Redis expires keys by its real clock. */
export const START = Date.UTC(2100, 0, 15, 10, 20)

const CLOCK_LINE = 'local now = floor(microseconds / 1000)'

export const turn = () => new Promise(setImmediate)

export function fakeClock(t) {
  const clock = FakeTimers.install({
    now: START,
    shouldClearNativeTimers: true,
    toFake: ['setTimeout', 'clearTimeout', 'performance', 'Date']
  })
  t.teardown(() => clock.uninstall())
  return clock
}

/** A Redis server and a client for the length of a test. */
export async function realRedis(t, options) {
  const server = await startRedis(options)
  const client = new Redis(server.url).on('error', () => {})
  await client.ping()
  t.teardown(async () => {
    client.disconnect()
    await server.stop()
  })
  return { server, client }
}

/** A client that runs the real script, but on this process's `Date.now()`. */
export async function onOurClock(client, edit = (script) => script) {
  if (!source.includes(CLOCK_LINE)) throw new Error('The script reads its clock elsewhere now')
  const script = edit(source.replace(CLOCK_LINE, 'local now = tonumber(ARGV[#ARGV])'))
  const sha = createHash('sha1').update(script).digest('hex')
  await client.script('LOAD', script)
  const pending = new Set()
  const track = (send) => {
    if (clocked.isCutOff) return Promise.reject(new Error('cut off'))
    const reply = send().finally(() => pending.delete(reply))
    pending.add(reply)
    return reply
  }
  const clocked = {
    status: 'ready',
    options: {},
    calls: 0,
    isCutOff: false,
    evalBuffer: (...args) => track(() => client.evalBuffer(...args)),
    evalshaBuffer(wanted, ...args) {
      if (wanted !== realSha) return track(() => client.evalshaBuffer(wanted, ...args))
      clocked.calls++
      return track(() => client.evalshaBuffer(sha, ...args, Date.now()))
    },
    cutOff() {
      clocked.isCutOff = true
      return () => {
        clocked.isCutOff = false
      }
    },
    async idle() {
      let callsBefore
      do {
        callsBefore = clocked.calls
        await Promise.allSettled(pending)
        // One turn for a reply's consequences, and one for the batch that they start.
        await turn()
        await turn()
      } while (pending.size > 0 || clocked.calls > callsBefore)
    }
  }
  return clocked
}

/** A batch's consequences may take a few turns to start the next. */
async function untilQuiet(driver) {
  for (let quietTurns = 0, calls = driver.calls; quietTurns < 4; calls = driver.calls) {
    await turn()
    quietTurns = driver.open === 0 && driver.calls === calls ? quietTurns + 1 : 0
  }
}

/** Moves the clock, and lets every timer's consequences play out before the next one fires. */
function advancer(clock, idle) {
  return async (ms = 0) => {
    await idle()
    if (ms > 600_000) {
      clock.jump(ms)
    } else {
      let isOver = false
      setTimeout(() => {
        isOver = true
      }, ms)
      while (!isOver) {
        clock.next()
        await idle()
      }
      clock.tick(0)
    }
    await idle()
  }
}

/** Returns `test(name, body)`, which runs `body(t, { store, advance, clock })` on each kind of store. */
export async function onEveryStore(root) {
  const { client } = await realRedis(root)
  const clocked = await onOurClock(client)
  const pool = poolOnOurClock((await realPostgres(root)).pool)
  const database = watchedDatabase(new Database(':memory:'))
  const onSql = (makeStore, driver) => ({
    newStore: () => makeStore(driver, { table: newTable() }),
    idle: () => untilQuiet(driver),
    cutOff: driver.cutOff
  })
  const kinds = {
    memory: { newStore: () => memoryStore(), idle: turn },
    redis: {
      newStore: () => redisStore(clocked, { prefix: `${randomUUID()}:` }),
      idle: clocked.idle,
      cutOff: clocked.cutOff
    },
    sqlite: onSql(sqliteStore, database),
    postgres: onSql(postgresStore, pool)
  }
  return async (name, body) => {
    for (const [kind, { newStore, idle, cutOff }] of Object.entries(kinds)) {
      await root.test(`${name} (${kind})`, async (t) => {
        const clock = fakeClock(t)
        await body(t, { store: newStore(), advance: advancer(clock, idle), clock, kind, cutOff })
        await idle()
      })
    }
  }
}

/** For what only real time shows. Resolves with the time that it took. */
export async function until(condition, limitMs = 10_000) {
  const start = performance.now()
  while (!(await condition())) {
    if (performance.now() - start > limitMs) throw new Error(`Still false after ${limitMs} ms: ${condition}`)
    await new Promise((resolve) => setTimeout(resolve, 5))
  }
  return performance.now() - start
}

export function gate() {
  let open
  const opened = new Promise((resolve) => {
    open = resolve
  })
  return { open, opened }
}

export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index))
