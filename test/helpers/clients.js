// The three Redis clients behind one signature. Each is closed when its test ends.
import { Cluster, Redis } from 'ioredis'
import { Redis as Valkey, Cluster as ValkeyCluster } from 'iovalkey'
import { createClient, createCluster, createSentinel } from 'redis'

const ignore = () => {}

function ioClient(t, client) {
  t.teardown(() => client.disconnect())
  return client.on('error', ignore)
}

function nodeClient(t, client) {
  t.teardown(() => client.isOpen && client.destroy())
  client.on('error', ignore).connect().catch(ignore)
  return client
}

/** These return a client that is still connecting, and may never succeed. */
export const plainClients = {
  ioredis: (t, url) => ioClient(t, new Redis(url)),
  iovalkey: (t, url) => ioClient(t, new Valkey(url)),
  'node-redis': (t, url) => nodeClient(t, createClient({ url }))
}

export const clusterClients = {
  ioredis: (t, { seeds }, login, options) => ioClient(t, new Cluster(seeds, { redisOptions: login, ...options })),
  iovalkey: (t, { seeds }, login, options) =>
    ioClient(t, new ValkeyCluster(seeds, { redisOptions: login, ...options })),
  'node-redis': (t, { nodes }, login) =>
    nodeClient(t, createCluster({ rootNodes: nodes.map(({ url }) => ({ url })), defaults: login }))
}

export const sentinelClients = {
  ioredis: (t, { name, sentinels }) => ioClient(t, new Redis({ name, sentinels })),
  iovalkey: (t, { name, sentinels }) => ioClient(t, new Valkey({ name, sentinels })),
  'node-redis': (t, { name, sentinels }) => nodeClient(t, createSentinel({ name, sentinelRootNodes: sentinels }))
}

export async function ready(client) {
  for (let tries = 0; client.status !== 'ready' && !client.isReady; tries++) {
    if (tries > 2000) throw new Error('The client did not connect')
    await new Promise((resolve) => setTimeout(resolve, 5))
  }
  return client
}
