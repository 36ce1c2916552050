// A Redis that is far away, or has much to do, is still a healthy one.
import { createLimiter, redisStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { startDelayRelay } from '../../scripts/delay-relay.js'
import { perMinute } from '../helpers/app.js'
import { plainClients, ready } from '../helpers/clients.js'
import { startHoldingRelay } from '../helpers/holding-relay.js'
import { countAllowed, PATIENT, watchedStore } from '../helpers/limits.js'
import { realRedis, times, turn, until } from '../helpers/stores.js'

const { server, client } = await realRedis(t)

const arrivals = { 'at once': () => {}, 'one after another': turn }

for (const [name, connect] of Object.entries(plainClients)) {
  for (const [manner, pause] of Object.entries(arrivals)) {
    await t.test(`${name}: 32 calls that come ${manner} all reach Redis before any reply is back`, async (t) => {
      const relay = await startHoldingRelay(t, server.port)
      const limiterOn = (client) => createLimiter({ name, ...perMinute(33), store: redisStore(client, PATIENT) })
      const [far, near] = [limiterOn(await ready(connect(t, relay.url))), limiterOn(client)]
      await far.acquire(manner)
      relay.hold()
      const calls = []
      while (calls.length < 32) {
        calls.push(far.acquire(manner))
        await pause()
      }
      await t.resolves(until(async () => (await near.peek(manner)).remaining === 0, 2000))
      relay.release()
      t.equal(countAllowed(await Promise.all(calls)), 32)
    })
  }
}

await t.test('150,000 calls at once, with Redis 50 ms away, are a backlog and no outage', async (t) => {
  const relay = await startDelayRelay(server.port, 50)
  t.teardown(() => relay.stop())
  const { store, states } = watchedStore(await ready(plainClients.ioredis(t, relay.url)))
  const limiter = createLimiter({ name: 'backlog', max: 1, timeWindow: '1h', store })
  t.equal(countAllowed(await Promise.all(times(150_000, (index) => limiter.acquire(index % 50_000)))), 50_000)
  t.same(states, [])
})

await t.test('a backlog on a server that has stopped answering is an outage', async (t) => {
  const { server, client } = await realRedis(t)
  const { store, states } = watchedStore(client)
  const limiter = createLimiter({ name: 'backlog', max: 1, timeWindow: '1h', store })
  await limiter.acquire('first')
  server.freeze()
  t.equal(countAllowed(await Promise.all(times(10_000, (index) => limiter.acquire(index % 5000)))), 5000)
  t.same(states, ['down'])
})
