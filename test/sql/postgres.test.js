import { readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { createLimiter, postgresStore } from 'fastify-rate-policies/core'
import { Client, Pool } from 'pg'
import t from 'tap'
import { freePort } from '../../scripts/redis-server.js'
import { build, perMinute } from '../helpers/app.js'
import { startRelay } from '../helpers/relay.js'
import { startReplica } from '../helpers/replica.js'
import { newTable, realPostgres } from '../helpers/sql.js'
import { times, until } from '../helpers/stores.js'

const { server, pool } = await realPostgres(t)
const MONTHLY = { name: 'api', max: 10, timeWindow: { calendar: 'month' } }

function poolWith(t, settings) {
  const own = new Pool({ host: '127.0.0.1', port: server.port, user: 'postgres', database: 'postgres', ...settings })
  t.teardown(() => own.end())
  return own.on('error', () => {})
}

function limiterOn(t, ownPool, storeOptions, options) {
  const store = postgresStore(ownPool, { table: newTable(), timeout: '5s', ...storeOptions })
  const states = []
  store.watch(({ state }) => states.push(state))
  const limiter = createLimiter({ ...MONTHLY, store, ...options })
  t.teardown(() => limiter.close())
  return Object.assign(limiter, { states })
}

await t.test("it counts on the database's clock", async (t) => {
  const limiter = limiterOn(t, pool, {}, { max: 1, timeWindow: '1h' })
  await limiter.acquire('a')
  const { now } = Date
  Date.now = () => now() + 86_400_000
  t.teardown(() => Object.assign(Date, { now }))
  t.equal((await limiter.acquire('a')).reason, 'limit')
})

await t.test('thousands of calls at once take three connections at most', async (t) => {
  const own = poolWith(t, { max: 20 })
  const limiter = limiterOn(t, own)
  await Promise.all([
    ...times(5000, (key) => limiter.acquire(key)),
    ...times(50, (key) => limiter.override({ key, max: 1 }))
  ])
  t.ok(own.totalCount <= 3, `${own.totalCount}`)
})

await t.test('a default of serializable transactions changes nothing', async (t) => {
  const table = newTable()
  const strict = () => poolWith(t, { options: '-c default_transaction_isolation=serializable' })
  const limiters = times(3, () => limiterOn(t, strict(), { table }, { max: 50, onStoreError: 'deny' }))
  const inTurn = async (limiter) => {
    const leases = []
    while (leases.length < 30) leases.push(await limiter.acquire('a'))
    return leases
  }
  t.equal((await Promise.all(limiters.map(inTurn))).flat().filter(({ allowed }) => allowed).length, 50)
})

await t.test('a commit whose answer is lost is charged once', async (t) => {
  const relay = await startRelay(t, server.port)
  const lossy = poolWith(t, { port: relay.port }).on('connect', (client) => {
    const query = client.query.bind(client)
    client.query = (config) => {
      if (relay.lost === 0 && /^INSERT.*api:/s.test(config.text)) relay.losesNextReply = true
      return query(config)
    }
  })
  const limiter = limiterOn(t, lossy)
  t.match(await limiter.acquire('a'), { allowed: true, used: 1 })
  t.same([relay.lost, (await limiter.peek('a')).used, limiter.states], [1, 1, []])
})

await t.test(
  'in a crash it carries on from its last answers, and a calendar quota is charged afterwards',
  async (t) => {
    const own = await realPostgres(t)
    const limiter = limiterOn(t, own.pool, {}, { max: 3 })
    await limiter.acquire('a')
    await own.server.crash()
    t.same(
      (await Promise.all(times(3, () => limiter.acquire('a')))).map(({ allowed }) => allowed),
      [true, true, false]
    )
    await own.server.restart()
    await until(() => limiter.states.at(-1) === 'up')
    t.equal((await limiter.peek('a')).used, 3)
  }
)

await t.test('a pool with no free connection is an outage, and the call is charged once', async (t) => {
  const own = poolWith(t, { max: 1 })
  const limiter = limiterOn(t, own, { timeout: 500 })
  await limiter.acquire('a')
  const taken = await own.connect()
  t.ok((await limiter.acquire('a')).allowed)
  taken.release()
  await until(() => limiter.states.at(-1) === 'up')
  t.equal((await limiter.peek('a')).used, 2)
})

await t.test("a commit that a crash lost is not mistaken for a later transaction's", async (t) => {
  const own = await realPostgres(t)
  let isDoomed = false
  const doomed = poolWith(t, { port: own.server.port }).on('connect', (client) => {
    const query = client.query.bind(client)
    client.query = async (config) => {
      if (isDoomed && /^INSERT.*api:/s.test(config.text)) {
        isDoomed = false
        await own.server.crash()
        await own.server.restart()
        for (let used = 0; used < 20; used++) await own.pool.query('SELECT txid_current()')
      }
      return query(config)
    }
  })
  const limiter = limiterOn(t, doomed)
  await limiter.acquire('a')
  isDoomed = true
  await limiter.acquire('a')
  await until(() => limiter.states.at(-1) !== 'down')
  t.equal((await limiter.peek('a')).used, 2)
})

await t.test('a commit whose answer a crash lost is charged once', async (t) => {
  const own = await realPostgres(t)
  let isDoomed = true
  const doomed = poolWith(t, { port: own.server.port }).on('connect', (client) => {
    const query = client.query.bind(client)
    client.query = async (config) => {
      const answer = await query(config)
      if (!isDoomed || !/^INSERT.*api:/s.test(config.text)) return answer
      isDoomed = false
      await own.server.crash()
      await own.server.restart()
      throw new Error('Connection terminated unexpectedly')
    }
  })
  const limiter = limiterOn(t, doomed)
  await limiter.acquire('a')
  await until(() => limiter.states.at(-1) !== 'down')
  t.equal((await limiter.peek('a')).used, 1)
})

await t.test('a connection that never opens does not keep the store down', async (t) => {
  let isSilent = true
  const silentAtFirst = { totalCount: 0, connect: () => (isSilent ? new Promise(() => {}) : pool.connect()) }
  const limiter = limiterOn(t, silentAtFirst, { timeout: 200 })
  await limiter.acquire('a')
  isSilent = false
  await until(() => limiter.states.at(-1) === 'up')
  await t.resolves(limiter.override({ max: 1 }))
})

await t.test('a connection that comes too late returns to the pool', async (t) => {
  const own = poolWith(t, { max: 1 })
  const taken = await own.connect()
  await t.rejects(postgresStore(own, { table: newTable(), timeout: 10 }).board.reports(), /no connection/)
  taken.release()
  await until(() => own.idleCount === 1)
})

await t.test('a table that stays locked does not use up the connections of the server', async (t) => {
  const table = newTable()
  const limiter = limiterOn(t, poolWith(t, { application_name: table }), { table, timeout: 30 })
  await until(async () => (await limiter.overrides().catch(() => {})) !== undefined)
  const migration = await pool.connect()
  await migration.query(`BEGIN; LOCK TABLE ${table}`)
  await limiter.acquire('a')
  for (let tries = 0; tries < 6; tries++) await limiter.override({ max: 1 }).catch(() => {})
  const waiting = `SELECT FROM pg_stat_activity WHERE application_name = '${table}' AND wait_event_type = 'Lock'`
  const { rowCount } = await pool.query(waiting)
  migration.release(true)
  t.ok(rowCount <= 3, `${rowCount}`)
})

await t.test('a late block does not overtake the unblock that follows it', async (t) => {
  const delays = []
  const slow = { totalCount: 0, connect: () => Promise.resolve(delays.shift()).then(() => pool.connect()) }
  const limiter = limiterOn(t, slow, { timeout: 500 })
  await limiter.acquire('a')
  await sleep(50)
  const delay = sleep(2000)
  delays.push(delay)
  await t.rejects(limiter.block('a', '1h'), { code: 'FST_RATE_STORE_UNAVAILABLE' })
  await until(() => limiter.states.at(-1) === 'up')
  await limiter.unblock('a')
  await delay.then(() => sleep(50))
  t.ok((await limiter.acquire('a')).allowed)
})

await t.test('a stall of this process in a transaction is no outage', async (t) => {
  let stallMs = 0
  const stalling = poolWith(t).on('connect', (client) => {
    const query = client.query.bind(client)
    client.query = (config) => {
      const answer = query(config)
      if (stallMs > 0 && /BEGIN.*api:/s.test(config.text)) {
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, stallMs)
        stallMs = 0
      }
      return answer
    }
  })
  const limiter = limiterOn(t, stalling, { timeout: 500 })
  await limiter.acquire('a')
  stallMs = 800
  await limiter.acquire('a')
  t.same([(await limiter.peek('a')).used, limiter.states], [2, []])
})

await t.test('a process that freezes in a transaction loses its locks', async (t) => {
  const table = newTable()
  const replica = await startReplica(t, server.url, { table, timeout: '1s' })
  await replica.run('acquire', MONTHLY, 1)
  await replica.run('hangInTransaction', MONTHLY)
  t.match(await limiterOn(t, pool, { table }, { onStoreError: 'deny' }).acquire('key'), { allowed: true, used: 2 })
})

await t.test("a role that may not create tables works after the manual's SQL", async (t) => {
  await pool.query('CREATE ROLE app LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC')
  const asApp = () => limiterOn(t, poolWith(t, { user: 'app' }), { table: undefined })
  await t.rejects(asApp().acquire('a'), { code: 'FST_RATE_STORE_MISCONFIGURED', message: /permission denied/ })
  await pool.query(/```sql\n(.*?)```/s.exec(readFileSync('docs/sql.md', 'utf8'))[1])
  const limiter = asApp()
  await limiter.override({ max: 1 })
  t.match([await limiter.acquire('a'), await limiter.acquire('a')], [{ allowed: true }, { allowed: false }])
})

for (const columns of [
  'value text, expires_at integer',
  'value text, expires_at timestamptz',
  'value jsonb, expires_at bigint'
]) {
  await t.test(`a table with ${columns} is a coded error`, async (t) => {
    const table = newTable()
    await pool.query(`CREATE TABLE ${table} (id text PRIMARY KEY, ${columns})`)
    await t.rejects(limiterOn(t, pool, { table }).acquire('a'), { code: 'FST_RATE_STORE_MISCONFIGURED' })
  })
}

await t.test('a role that may not delete is a coded error', async (t) => {
  const table = newTable()
  await limiterOn(t, pool, { table }).acquire('a')
  await pool.query(`CREATE ROLE keeper LOGIN; GRANT SELECT, INSERT, UPDATE ON ${table} TO keeper`)
  await t.rejects(limiterOn(t, poolWith(t, { user: 'keeper' }), { table }).acquire('a'), {
    message: /permission denied/
  })
})

await t.test('while it refuses writes, what other processes have counted still stands', async (t) => {
  const table = newTable()
  const [first, second] = times(2, () => limiterOn(t, pool, { table }))
  await Promise.all([first.acquire('a', { cost: 10 }), second.acquire('b')])
  await pool.query(`ALTER TABLE ${table} ADD CHECK (false) NOT VALID`)
  await second.acquire('b')
  t.same([second.states, (await second.acquire('a')).reason], [['down'], 'limit'])
})

await t.test('a table may be in another schema', async (t) => {
  await pool.query('CREATE SCHEMA other')
  await limiterOn(t, pool, { table: 'Other.Limits' }).acquire('a')
  t.equal((await pool.query("SELECT FROM other.limits WHERE id LIKE 'api%'")).rowCount, 1)
})

for (const [name, settings] of Object.entries({
  'an unknown role': { user: 'nobody' },
  'an unknown database': { database: 'missing' },
  'a read-only server': { options: '-c default_transaction_read_only=on' }
})) {
  await t.test(`${name} stops start-up`, async (t) => {
    const app = await build(t, { ...perMinute(1), store: postgresStore(poolWith(t, settings), { table: newTable() }) })
    await t.rejects(app.ready(), { code: 'FST_RATE_STORE_MISCONFIGURED' })
  })
}

await t.test('a server that is out of reach lets the app start', async (t) => {
  const app = await build(t, { ...perMinute(1), store: postgresStore(poolWith(t, { port: await freePort() })) })
  await t.resolves(app.ready())
})

await t.test('a single client in place of a pool is a coded error', async (t) => {
  t.throws(() => postgresStore(new Client()), { code: 'FST_RATE_INVALID_CLIENT', message: /Pool/ })
})
