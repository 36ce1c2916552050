// What both SQL stores promise, on real processes and a real clock.
import { readFileSync } from 'node:fs'
import { createLimiter } from 'fastify-rate-policies/core'
import t from 'tap'
import { findNodeWithSqlite } from '../../scripts/node-with-sqlite.js'
import { startPgBouncer } from '../../scripts/postgres-server.js'
import { openStore } from '../helpers/open-store.js'
import { startReplica } from '../helpers/replica.js'
import { newFile, newTable, realPostgres } from '../helpers/sql.js'
import { times, until } from '../helpers/stores.js'

const { server } = await realPostgres(t)
const bouncer = await startPgBouncer(server)
t.teardown(() => bouncer.stop())

const HOURLY = { name: 'api', max: 1, timeWindow: '1h', onStoreError: 'deny' }
const SHAPES = [
  { timeWindow: '1h' },
  { algorithm: 'sliding-window', timeWindow: '1h' },
  { algorithm: 'token-bucket', timeWindow: '1d', refill: 1 },
  { algorithm: 'concurrency' }
]
const sum = (counts) => counts.reduce((total, count) => total + count)
const databases = { sqlite: (t) => `sqlite:${newFile(t)}`, postgres: () => server.url }
const drivers = { ...databases, pgbouncer: () => bouncer.url, 'node:sqlite': (t) => `builtin:${newFile(t)}` }

for (const [kind, urlFor] of Object.entries(drivers)) {
  async function fourProcesses(t) {
    const [url, options] = [urlFor(t), { table: newTable(), timeout: '5s' }]
    const node = kind === 'node:sqlite' ? findNodeWithSqlite() : process.execPath
    t.ok(node, 'there is a Node for it')
    return Promise.all(times(4, () => startReplica(t, url, options, node)))
  }

  await t.test(`four processes that start at once on an empty database get exactly max (${kind})`, async (t) => {
    const replicas = await fourProcesses(t)
    for (const shape of SHAPES) {
      const counts = await Promise.all(
        replicas.map((each) => each.run('acquire', { name: 'a', max: 2500, ...shape }, 1000))
      )
      t.equal(sum(counts), 2500, shape.algorithm)
    }
  })

  await t.test(`batches with the same keys in opposite orders all finish (${kind})`, async (t) => {
    const replicas = await fourProcesses(t)
    const keys = times(5000, (index) => index % 500)
    const run = (each, index) => each.run('acquireKeys', { ...HOURLY, max: 30 }, index % 2 ? keys : keys.toReversed())
    t.equal(sum(await Promise.all(replicas.map(run))), 30 * 500)
  })
}

for (const [kind, urlFor] of Object.entries(databases)) {
  async function open(t, url = urlFor(t), table = newTable()) {
    const { store, pool, database, close } = await openStore(url, { table, timeout: '5s' })
    const limiters = []
    t.teardown(() => Promise.all(limiters.map((each) => each.close())).then(close))
    const limiter = (options) => limiters[limiters.push(createLimiter({ ...HOURLY, store, ...options })) - 1]
    const rows = async () => {
      const sql = `SELECT id, value FROM ${table} WHERE substr(id, 1, 1) <> '{'`
      return pool ? (await pool.query(sql)).rows : database.prepare(sql).all()
    }
    return { url, table, store, limiter, rows, exec: (sql) => (pool ? pool.query(sql) : database.exec(sql)) }
  }

  await t.test(
    `a process that is killed in a transaction leaves no lock, and its permits return (${kind})`,
    async (t) => {
      const { url, table, limiter } = await open(t)
      const slots = { name: 'slots', algorithm: 'concurrency', max: 2, leaseTime: 500, timeWindow: undefined }
      const replica = await startReplica(t, url, { table, timeout: '1m' })
      t.equal(await replica.run('acquire', slots, 2), 2)
      t.equal(await replica.run('hangInTransaction', slots), 'hanging')
      replica.kill()
      const survivor = limiter(slots)
      await until(async () => (await survivor.acquire('key', { cost: 2 })).allowed)
    }
  )

  await t.test(`counts and overrides outlast a restart (${kind})`, async (t) => {
    const first = await open(t)
    await first.limiter().override({ key: 'a', max: 2, note: "é ' \\ ^ \0" })
    await first.limiter().acquire('a')
    const second = (await open(t, first.url, first.table)).limiter()
    t.match(await second.acquire('a'), { max: 2, remaining: 0 })
    t.equal((await second.overrides())[0].note, "é ' \\ ^ \0")
  })

  await t.test(`odd keys stay distinct (${kind})`, async (t) => {
    const keys = [
      '',
      'a',
      'A',
      'a ',
      'a\0',
      'a\0b',
      '\ud800',
      '\ud801',
      '\ufffd',
      '😀',
      "'",
      "');--",
      '\\',
      '^0027',
      '$1',
      '?'
    ]
    const all = [...keys, 'é'.repeat(128), `${'é'.repeat(127)}è`]
    const limiter = (await open(t)).limiter({ name: '名'.repeat(200) })
    for (const reason of [undefined, 'limit']) {
      const leases = await Promise.all(all.map((key) => limiter.acquire(key)))
      t.same(new Set(leases.map((lease) => lease.reason)), new Set([reason]))
    }
  })

  await t.test(`a table name with SQL in it is a coded error (${kind})`, async (t) => {
    await t.rejects(open(t, urlFor(t), 'a"; DROP TABLE users; --'), { code: 'FST_RATE_INVALID_OPTION' })
  })

  await t.test(`a table of another shape is a coded error (${kind})`, async (t) => {
    const { exec, table, limiter } = await open(t)
    await exec(`CREATE TABLE ${table} (name text)`)
    await t.rejects(limiter().acquire('a'), { code: 'FST_RATE_STORE_MISCONFIGURED' })
  })

  await t.test(`a table that is dropped is made again (${kind})`, async (t) => {
    const { exec, table, limiter } = await open(t)
    const api = limiter()
    await api.acquire('a')
    await exec(`DROP TABLE ${table}`)
    await until(async () => (await api.acquire('b')).allowed)
    t.equal((await api.acquire('b')).reason, 'limit')
  })

  await t.test(`expired rows go by themselves, and others stay (${kind})`, async (t) => {
    const first = await open(t)
    await first.limiter().acquire('lasting')
    await first.exec(`INSERT INTO ${first.table} VALUES ${times(2500, (index) => `('old ${index}', '', 1)`)}`)
    await (await open(t, first.url, first.table)).limiter().peek('a')
    await until(async () => (await first.rows()).length === 1)
    t.match(await first.rows(), [{ id: /lasting/ }])
  })

  await t.test(`a corrupt row harms no other key (${kind})`, async (t) => {
    const { exec, table, limiter } = await open(t)
    const api = limiter({ max: 2 })
    await Promise.all([api.acquire('a'), api.acquire('b')])
    await exec(`UPDATE ${table} SET value = '[1,broken' WHERE id LIKE '%:a'`)
    t.match(await Promise.all([api.acquire('a'), api.acquire('b')]), [{ remaining: 1 }, { remaining: 0 }])
  })

  await t.test(`rows of format 1 are read (${kind})`, async (t) => {
    const { exec, table, store, limiter } = await open(t)
    const { rows, cases } = JSON.parse(readFileSync(new URL('format-1.json', import.meta.url)))
    await store.check()
    await exec(`INSERT INTO ${table} VALUES ${rows.map((row) => `('${row.join("', '")}')`)}`)
    for (const { options, key, answer } of cases) {
      t.has(await limiter({ timeWindow: undefined, ...options }).peek(key), answer, options.name)
    }
  })
}
