import { createLimiter, redisStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { startSentinel } from '../../scripts/redis-server.js'
import { plainClients, ready, sentinelClients } from '../helpers/clients.js'
import { PATIENT, passes, watchedStore } from '../helpers/limits.js'
import { until } from '../helpers/stores.js'

// A failover takes seconds, so the three clients go through the same one.
await t.test('a failover frees nobody, and counting goes on at the new master', async (t) => {
  const group = await startSentinel()
  t.teardown(() => group.stop())
  const replicas = []
  for (const [name, connect] of Object.entries(sentinelClients)) {
    const client = await ready(connect(t, group))
    const { store, states } = watchedStore(client)
    const limiterOn = (store) => createLimiter({ name, max: 5, timeWindow: '1h', store })
    const limiter = limiterOn(store)
    await passes(limiter, 'spent', 5)
    await passes(limiter, 'steady', 2)
    replicas.push({ name, limiter, states, newLimiter: () => limiterOn(redisStore(client, PATIENT)) })
  }
  // WAIT covers the writes that came before this connection's own last one.
  const admin = plainClients.ioredis(t, group.master.url)
  await admin.set('marker', 1)
  await admin.wait(1, 10_000)
  admin.disconnect()

  await group.master.stop()
  for (const { name, limiter } of replicas) t.equal(await passes(limiter, 'spent', 5), 0, `${name}, with no master`)

  for (const { name, limiter, states, newLimiter } of replicas) {
    await until(() => states.at(-1) !== 'down', 30_000)
    t.equal(await passes(limiter, 'steady', 2), 2, `${name}, on the new master`)
    t.equal(await passes(newLimiter(), 'steady', 5), 1, `${name}, as another process sees it`)
  }
})
