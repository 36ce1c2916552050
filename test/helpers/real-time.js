import { randomUUID } from 'node:crypto'
import { memoryStore, redisStore } from 'fastify-rate-policies/core'
import { realRedis } from './stores.js'

/** Like `onEveryStore`, but on the real clock, which sockets need. */
export async function onBothStoresInRealTime(root) {
  const { client } = await realRedis(root)
  const kinds = { memory: memoryStore, redis: () => redisStore(client, { prefix: `${randomUUID()}:`, timeout: '5s' }) }
  return async (name, body) => {
    for (const [kind, newStore] of Object.entries(kinds)) {
      await root.test(`${name} (${kind})`, (t) => body(t, { store: newStore() }))
    }
  }
}
