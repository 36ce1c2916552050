// Finds and moves the slots of a cluster from startCluster, by the steps that `redis-cli --cluster reshard` takes.
import { Redis } from 'ioredis'

export function manageSlots(cluster) {
  const nodes = cluster.nodes.map((node) => ({ ...node, admin: new Redis(node.url) }))

  /** The keys that match a pattern, each with its slot and its node. */
  async function locate(pattern) {
    const found = []
    for (const node of nodes) {
      for (const key of await node.admin.keys(pattern)) {
        found.push({ key, node, slot: await node.admin.cluster('KEYSLOT', key) })
      }
    }
    return found
  }

  /** Opens the migration of a slot to the next node. It stays open until `finish`. */
  async function startMigration({ slot, node: source }) {
    const target = nodes[(nodes.indexOf(source) + 1) % nodes.length]
    const [sourceId, targetId] = await Promise.all([source, target].map(({ admin }) => admin.cluster('MYID')))
    await target.admin.cluster('SETSLOT', slot, 'IMPORTING', sourceId)
    await source.admin.cluster('SETSLOT', slot, 'MIGRATING', targetId)

    const keysLeft = (count) => source.admin.cluster('GETKEYSINSLOT', slot, count)
    const move = (keys) => source.admin.call('MIGRATE', target.host, target.port, '', 0, 5000, 'KEYS', ...keys)
    async function finish() {
      for (let keys = await keysLeft(10); keys.length > 0; keys = await keysLeft(10)) await move(keys)
      // The target must be the first to know, or the two nodes would send callers to each other.
      for (const { admin } of new Set([target, source, ...nodes]))
        await admin.cluster('SETSLOT', slot, 'NODE', targetId)
    }
    return { keysLeft, move, finish }
  }

  function close() {
    for (const { admin } of nodes) admin.disconnect()
  }

  return { locate, startMigration, close }
}
