// In an outage, a process carries on from the last answer that it got for each caller.
import { setTimeout as sleep } from 'node:timers/promises'
import { createLimiter } from 'fastify-rate-policies/core'
import t from 'tap'
import { build, limited, statuses } from '../helpers/app.js'
import { plainClients, ready } from '../helpers/clients.js'
import { passes, SHAPES, watchedStore } from '../helpers/limits.js'
import { realRedis, times, until } from '../helpers/stores.js'

/** A healthy store answers a repeat refusal by itself for a second, which would hide what the outage does. */
const outlastRepeatRefusals = () => sleep(1100)

async function setUp(t, connect = plainClients.ioredis) {
  const { server, client: admin } = await realRedis(t)
  const { store, states } = watchedStore(await ready(connect(t, server.url)))
  return {
    server,
    admin,
    store,
    states,
    limiterOf: (options) => createLimiter({ name: 'test', max: 5, store, ...options }),
    refuseWrites: () => admin.config('SET', 'maxmemory', 1)
  }
}

for (const [kind, shape] of Object.entries(SHAPES)) {
  await t.test(`${kind}: a caller who has spent 3 of 5 gets 2 more in an outage`, async (t) => {
    const { limiterOf, refuseWrites, states } = await setUp(t)
    const limiter = limiterOf(shape)
    await passes(limiter, 'key', 3)
    await refuseWrites()
    t.equal(await passes(limiter, 'key', 9), 2)
    t.same(states, ['down'])
  })

  await t.test(`${kind}: the last answer includes what other processes had spent`, async (t) => {
    const { limiterOf, refuseWrites, admin } = await setUp(t)
    await passes(limiterOf({ ...shape, store: watchedStore(admin).store }), 'key', 4)
    const limiter = limiterOf(shape)
    await limiter.acquire('key')
    await refuseWrites()
    t.equal(await passes(limiter, 'key', 9), 0)
  })

  await t.test(`${kind}: a block by another process holds once this one has seen it`, async (t) => {
    const { limiterOf, refuseWrites, admin } = await setUp(t)
    await limiterOf({ ...shape, store: watchedStore(admin).store }).block('key', '1h')
    const limiter = limiterOf(shape)
    await limiter.acquire('key')
    await refuseWrites()
    // Another cost, so that this is no repeat of the refusal.
    t.has(await limiter.acquire('key', { cost: 2 }), { allowed: false, reason: 'blocked' })
  })

  await t.test(`${kind}: a caller who was blocked by hand stays blocked`, async (t) => {
    const { limiterOf, refuseWrites } = await setUp(t)
    const limiter = limiterOf(shape)
    await limiter.block('key', '1h')
    await refuseWrites()
    t.has(await limiter.acquire('key'), { allowed: false, reason: 'blocked' })
  })
}

for (const [name, connect] of Object.entries(plainClients)) {
  await t.test(`${name}: a stall hands out no second monthly quota`, async (t) => {
    const { limiterOf, server, states } = await setUp(t, connect)
    const limiter = limiterOf(SHAPES['calendar month'])
    await passes(limiter, 'key', 5)
    server.freeze()
    t.equal(await passes(limiter, 'key', 5), 0)
    t.same(states, ['down'])
  })

  await t.test(`${name}: a killed server hands out no second quota`, async (t) => {
    const { limiterOf, server } = await setUp(t, connect)
    const limiter = limiterOf(SHAPES['fixed window'])
    await passes(limiter, 'key', 5)
    await server.stop()
    t.equal(await passes(limiter, 'key', 5), 0)
  })
}

await t.test('a blocked guesser gets no more guesses in a stall, and is told the wait of the block', async (t) => {
  const { store, server } = await setUp(t)
  const app = await build(t, { store })
  const guard = { max: 5, timeWindow: '1m', count: 'failed', block: '1h' }
  app.get('/', limited(guard), async (_request, reply) => reply.code(401).send())
  t.same(await statuses(app, 6), [401, 401, 401, 401, 401, 429])
  await outlastRepeatRefusals()
  server.freeze()
  t.same(await statuses(app, 5), [429, 429, 429, 429, 429])
  t.ok(Number((await app.inject('/')).headers['retry-after']) > 3500)
})

await t.test('a blocked caller stays blocked when new keys fill maxmemory', async (t) => {
  const { limiterOf, admin, states } = await setUp(t)
  const limiter = limiterOf({ timeWindow: '1m', block: '1h' })
  await passes(limiter, 'guesser', 6)
  const usedBytes = Number(/used_memory:(\d+)/.exec(await admin.info('memory'))[1])
  await admin.config('SET', 'maxmemory', usedBytes + 200_000)
  for (let round = 0; round < 200 && states.length === 0; round++) {
    await Promise.all(times(100, (index) => limiter.acquire(`new:${round}:${index}`)))
  }
  t.equal(states[0], 'down')
  await admin.config('SET', 'maxmemory', usedBytes / 2)
  await outlastRepeatRefusals()
  t.has(await limiter.acquire('guesser'), { allowed: false, reason: 'blocked' })
})

await t.test('a second outage does not start afresh either', async (t) => {
  const { limiterOf, refuseWrites, admin, states } = await setUp(t)
  const limiter = limiterOf(SHAPES['fixed window'])
  await limiter.acquire('key')
  await refuseWrites()
  await limiter.acquire('other')
  await admin.config('SET', 'maxmemory', 0)
  await until(() => states.at(-1) === 'up')
  await passes(limiter, 'key', 3)
  await refuseWrites()
  t.equal(await passes(limiter, 'key', 9), 1)
})

await t.test('a permit from before the outage frees its place when it is released', async (t) => {
  const { limiterOf, refuseWrites } = await setUp(t)
  const limiter = limiterOf({ algorithm: 'concurrency', max: 1 })
  const held = await limiter.acquire('key')
  await refuseWrites()
  t.has(await limiter.acquire('key'), { allowed: false })
  await held.release()
  t.equal(await passes(limiter, 'key', 3), 1)
})

await t.test('a permit that was released before the outage is free in it', async (t) => {
  const { limiterOf, refuseWrites } = await setUp(t)
  const limiter = limiterOf({ algorithm: 'concurrency', max: 1 })
  await (await limiter.acquire('key')).release()
  await refuseWrites()
  t.equal(await passes(limiter, 'key', 3), 1)
})

await t.test('a caller who was reset before the outage has a whole quota in it', async (t) => {
  const { limiterOf, refuseWrites } = await setUp(t)
  const limiter = limiterOf(SHAPES['fixed window'])
  await passes(limiter, 'key', 6)
  await limiter.reset('key')
  await refuseWrites()
  t.equal(await passes(limiter, 'key', 9), 5)
})

await t.test('a window that ends in the outage gives its permits back', async (t) => {
  const { limiterOf, refuseWrites } = await setUp(t)
  const limiter = limiterOf({ timeWindow: 200 })
  await passes(limiter, 'key', 6)
  await refuseWrites()
  await sleep(250)
  t.equal(await passes(limiter, 'key', 9), 5)
})
