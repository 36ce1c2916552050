// What happens in an outage must still hold when it ends.
import { createLimiter, redisStore } from 'fastify-rate-policies/core'
import { Redis } from 'ioredis'
import t from 'tap'
import { build, perMinute, statuses } from '../helpers/app.js'
import { realRedis, until } from '../helpers/stores.js'

async function setUp(t) {
  const { server, client } = await realRedis(t)
  const store = redisStore(client, { timeout: '1s' })
  let isDown = false
  store.watch(({ state }) => {
    isDown = state === 'down'
  })
  await store.check()
  const limiterOf = (options, on = store) => createLimiter({ name: 'test', store: on, ...options })
  const other = new Redis(server.url)
  t.teardown(() => other.disconnect())
  return {
    store,
    limiterOf,
    elsewhere: (options) => limiterOf(options, redisStore(other, { timeout: '5s' })),
    fill: () => client.config('SET', 'maxmemory', '1'),
    async recover() {
      await client.config('SET', 'maxmemory', '0')
      await until(() => !isDown)
      await client.ping()
    }
  }
}

await t.test('permits that were granted in an outage count until they are released', async (t) => {
  const { limiterOf, elsewhere, fill, recover } = await setUp(t)
  const slots = { algorithm: 'concurrency', max: 1 }
  const here = limiterOf(slots)
  await fill()
  const lease = await here.acquire('key')
  await recover()
  t.has(await here.peek('key'), { allowed: false })
  await lease.release()
  t.has(await elsewhere(slots).peek('key'), { allowed: true })
})

await t.test('a block that started in an outage reaches the server', async (t) => {
  const { limiterOf, fill, recover } = await setUp(t)
  const limiter = limiterOf(perMinute(1, { block: '1h' }))
  await fill()
  await limiter.acquire('key')
  await limiter.acquire('key')
  await recover()
  t.has(await limiter.peek('key'), { reason: 'blocked' })
})

await t.test('failed logins in an outage still count afterwards', async (t) => {
  const { store, fill, recover } = await setUp(t)
  const app = await build(t, { store, global: perMinute(2, { count: 'failed', block: '1h' }) })
  await app.get('/', async (_request, reply) => reply.code(401).send()).ready()
  await fill()
  t.same(await statuses(app, 3), [401, 401, 429])
  await recover()
  t.has((await app.inject('/')).headers, { 'retry-after': '3600' })
})

await t.test('a reset in an outage undoes a block from the same outage', async (t) => {
  const { limiterOf, fill, recover } = await setUp(t)
  const limiter = limiterOf(perMinute(1))
  await fill()
  await t.rejects(limiter.block('key', '1h'))
  await t.rejects(limiter.reset('key'))
  await recover()
  t.has(await limiter.acquire('key'), { allowed: true })
})

await t.test('a full server still tells of callers that only other processes have seen', async (t) => {
  const { limiterOf, elsewhere, fill } = await setUp(t)
  const [here, there] = [limiterOf(perMinute(3)), elsewhere(perMinute(3))]
  await there.block('blocked', '1h')
  await there.acquire('busy', { cost: 2 })
  await fill()
  const reasons = []
  for (const key of ['blocked', 'busy', 'busy']) reasons.push((await here.acquire(key)).reason)
  t.same(reasons, ['blocked', undefined, 'limit'])
})
