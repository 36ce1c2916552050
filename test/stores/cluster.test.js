import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { createLimiter, redisStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { startCluster } from '../../scripts/redis-server.js'
import { manageSlots } from '../../scripts/redis-slots.js'
import { as, build, limited, ok, perMinute, signIn, statuses } from '../helpers/app.js'
import { clusterClients, plainClients, ready } from '../helpers/clients.js'
import { countAllowed, PATIENT, passes, RIGHTS, SHAPES, watchedStore } from '../helpers/limits.js'
import { times } from '../helpers/stores.js'

const [cluster, oneNode] = await Promise.all([startCluster(), startCluster(1)])
const slots = manageSlots(cluster)
t.teardown(() => {
  slots.close()
  return Promise.all([cluster.stop(), oneNode.stop()])
})

const PAST_THE_TIMEOUT_MS = 400
/** ioredis and iovalkey retry after TRYAGAIN by themselves, for up to 1.6 s, before they report an error. */
const PAST_THE_RETRIES_MS = 2000

const limitersOn = (store, max) =>
  Object.entries(SHAPES).map(([name, shape]) => createLimiter({ name: name.replace(' ', '-'), max, store, ...shape }))
const passesOfEach = (limiters, key, count) => Promise.all(limiters.map((limiter) => passes(limiter, key, count)))
const forEachShape = (value) => Object.keys(SHAPES).map(() => value)

/** The store under test has default settings. What `other` spends, it can learn from Redis alone. */
async function twoReplicas(t, connect) {
  const prefix = `${randomUUID()}:`
  const client = await ready(connect(t, cluster))
  const locate = (pattern) => slots.locate(`${prefix}*${pattern}`)
  return { ...watchedStore(client, { prefix }), other: redisStore(client, { prefix, ...PATIENT }), locate }
}

/** Moves only the given keys, makes the calls, and finishes the migration a while later. */
async function whileHalfMigrated(moved, makeCalls, holdMs = PAST_THE_TIMEOUT_MS) {
  const migration = await slots.startMigration(moved[0])
  await migration.move(moved.map(({ key }) => key))
  const [result] = await Promise.all([makeCalls(), sleep(holdMs).then(migration.finish)])
  return result
}

async function appWith(t, store, policies) {
  const app = await build(t, { store, policies })
  app.addHook('onRequest', signIn).get('/', limited(Object.keys(policies)), ok)
  await app.ready()
  return app
}

for (const [name, connect] of Object.entries(clusterClients)) {
  await t.test(`${name}: limits are exact while a slot migrates, whether their keys have moved or not`, async (t) => {
    const { store, states, other, locate } = await twoReplicas(t, connect)
    await passesOfEach(limitersOn(other, 5), 'ann', 3)
    const limiters = limitersOn(store, 5)
    const moved = (await locate(':ann')).slice(0, 3)
    t.same(await whileHalfMigrated(moved, () => passesOfEach(limiters, 'ann', 5)), forEachShape(2))
    t.same(await passesOfEach(limitersOn(other, 5), 'ann', 1), forEachShape(0), 'Redis has counted them')
    t.same(states, [])
  })

  await t.test(`${name}: a request is charged to all its limits or none while they are on two nodes`, async (t) => {
    const { store, states, other, locate } = await twoReplicas(t, connect)
    const policies = { tight: perMinute(3), loose: perMinute(10), slots: { algorithm: 'concurrency', max: 10 } }
    const [app, otherApp] = [await appWith(t, store, policies), await appWith(t, other, policies)]
    const request = { url: '/', ...as('ann') }
    await otherApp.inject(request)
    const answers = await whileHalfMigrated(await locate(':tight:*'), () =>
      Promise.all(times(4, () => app.inject(request)))
    )
    t.same(answers.map(({ statusCode }) => statusCode).sort(), [200, 200, 429, 429])
    t.has(await otherApp.rateLimits.limiter('loose').peek({ user: 'ann' }), { remaining: 7 })
    t.same(states, [])
  })

  await t.test(`${name}: a tenant's refusal stands while the user's shard stalls`, async (t) => {
    const { store, other, locate } = await twoReplicas(t, connect)
    const policies = { user: perMinute(10), tenant: perMinute(1, { partitionBy: () => 'acme' }) }
    const [app, otherApp] = [await appWith(t, store, policies), await appWith(t, other, policies)]
    await otherApp.rateLimits.limiter('tenant').acquire('acme')
    await Promise.all(times(30, (user) => otherApp.rateLimits.limiter('user').acquire({ user })))
    const [tenant] = await locate(':acme')
    const { key, node } = (await locate(':user:*')).find(({ node }) => node !== tenant.node)
    const request = as(key.split(':').at(-1))
    node.freeze()
    const answers = await statuses(app, [request, request]).finally(node.thaw)
    t.same(answers, [429, 429])
  })
}

await t.test('a migration that outlasts the retries of the client is no outage', async (t) => {
  const { store, states, other, locate } = await twoReplicas(t, clusterClients.ioredis)
  await passesOfEach(limitersOn(other, 1), 'ann', 1)
  const limiters = limitersOn(store, 1)
  const moved = (await locate(':ann')).slice(0, 3)
  t.same(await whileHalfMigrated(moved, () => passesOfEach(limiters, 'ann', 1), PAST_THE_RETRIES_MS), forEachShape(0))
  t.same(states, [])
})

await t.test("a caller's first calls are counted while its slot migrates", async (t) => {
  const { store, states, other, locate } = await twoReplicas(t, clusterClients.ioredis)
  await createLimiter({ name: 'marker', ...perMinute(1), store: other }).acquire('ann')
  const limiters = limitersOn(store, 2)
  t.same(await whileHalfMigrated(await locate(':ann'), () => passesOfEach(limiters, 'ann', 3)), forEachShape(2))
  t.same(await passesOfEach(limitersOn(other, 2), 'ann', 1), forEachShape(0), 'Redis has counted them')
  t.same(states, [])
})

for (const name of ['ioredis', 'iovalkey']) {
  await t.test(`${name}: parallel calls are exact with enableAutoPipelining`, async (t) => {
    const client = await ready(clusterClients[name](t, cluster, undefined, { enableAutoPipelining: true }))
    const { store, states } = watchedStore(client, { prefix: `${randomUUID()}:`, ...PATIENT })
    const limiter = createLimiter({ name: 'test', ...perMinute(3), onStoreError: 'deny', store })
    t.equal(countAllowed(await Promise.all(times(1000, (index) => limiter.acquire(index % 100)))), 300)
    t.same(states, [])
  })
}

for (const [name, connect] of Object.entries(plainClients)) {
  await t.test(`${name}: three replicas share max on a cluster behind one endpoint`, async (t) => {
    const client = await ready(connect(t, oneNode.nodes[0].url))
    const replicas = times(3, () => watchedStore(client, { prefix: `${name}:`, ...PATIENT }))
    const calls = replicas.flatMap(({ store }) =>
      limitersOn(store, 3).flatMap((limiter) => times(100, (index) => limiter.acquire(index % 20)))
    )
    t.equal(countAllowed(await Promise.all(calls)), 3 * 20 * Object.keys(SHAPES).length)
    t.same(
      replicas.flatMap(({ states }) => states),
      []
    )
  })

  await t.test(`${name}: a request's limits may be in different slots behind one endpoint`, async (t) => {
    const client = await ready(connect(t, oneNode.nodes[0].url))
    const { store, states } = watchedStore(client, { prefix: `${name}:`, ...PATIENT })
    const app = await appWith(t, store, { address: perMinute(40, { partitionBy: 'ip' }), user: perMinute(1) })
    const users = times(10, (index) => as(`user-${index}`))
    t.same(await statuses(app, [...users, ...users]), [...Array(10).fill(200), ...Array(10).fill(429)])
    t.has(await app.rateLimits.limiter('address').peek({ ip: '127.0.0.1' }), { remaining: 30 })
    t.same(states, [])
  })

  const wrongClient = { code: 'FST_RATE_STORE_MISCONFIGURED', message: /cluster/i }

  await t.test(`${name}: a plain client on any of several nodes rejects the call`, async (t) => {
    for (const { url } of cluster.nodes) {
      const store = redisStore(await ready(connect(t, url)), PATIENT)
      await t.rejects(createLimiter({ name: 'test', ...perMinute(3), store }).acquire('key'), wrongClient)
    }
  })

  await t.test(`${name}: a plain client on any of several nodes stops start-up`, async (t) => {
    for (const { url } of cluster.nodes) {
      const store = redisStore(await ready(connect(t, url)), PATIENT)
      await t.rejects(appWith(t, store, { user: perMinute(3) }), wrongClient)
    }
  })
}

for (const [name, connect] of Object.entries(clusterClients)) {
  await t.test(`${name}: the documented rights are enough on a cluster, through a migration`, async (t) => {
    const login = { username: name, password: 'test' }
    const rights = [...RIGHTS, '+info', '+cluster|slots', '+cluster|info', '+asking']
    for (const { url } of cluster.nodes)
      await plainClients.ioredis(t, url).acl('SETUSER', name, 'on', '>test', ...rights)
    const { store, states } = watchedStore(await ready(connect(t, cluster, login)), PATIENT)
    const limiters = limitersOn(store, 3)
    await passesOfEach(limiters, `user-${name}`, 1)
    const moved = await slots.locate(`frp:*:user-${name}`)
    t.same(await whileHalfMigrated(moved, () => passesOfEach(limiters, `user-${name}`, 3), 100), forEachShape(2))
    t.same(states, [])
  })
}
