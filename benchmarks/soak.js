// npm run soak [-- cycles]. Three servers on one Redis, under bursts of load, while things break. Then a memory
// store is flooded, and a cluster is resharded. About 20 s a cycle.
import assert from 'node:assert/strict'
import { connect } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import autocannon from 'autocannon'
import { Redis } from 'ioredis'
import { startCluster, startRedis } from '../scripts/redis-server.js'
import { start } from './harness.js'
import { floodMemory } from './soak/flood.js'
import { expectStillRefused, getRefused } from './soak/refused.js'
import { reshard } from './soak/reshard.js'
import { MAX, SLOTS } from './subjects/soak-server.js'

const cycles = Number(process.argv[2] ?? 8)
assert.ok(Number.isInteger(cycles) && cycles >= 1 && cycles <= 200, 'cycles must be a whole number from 1 to 200')

const cluster = await startCluster()
let redis = await startRedis()
async function startServer() {
  const worker = await start('soak-server', { redis: redis.url })
  return { ...worker, url: (await worker.round()).url }
}
const servers = [await startServer(), await startServer(), await startServer()]

const faults = {
  none() {},
  async 'Redis frozen'(refusedUrls) {
    redis.freeze()
    await expectStillRefused(refusedUrls)
    redis.thaw()
  },
  async 'Redis killed'(refusedUrls) {
    await redis.stop()
    await expectStillRefused(refusedUrls)
    redis = await startRedis({ port: redis.port })
  },
  async 'Redis flushed'() {
    const admin = new Redis(redis.url)
    await Promise.all([admin.flushall(), admin.script('FLUSH')])
    admin.disconnect()
  },
  async 'a server killed'() {
    await servers[2].stop()
    servers[2] = await startServer()
  }
}

async function hangUp(url) {
  const socket = connect(new URL(url).port, '127.0.0.1').on('error', () => {})
  socket.write('GET /slots HTTP/1.1\r\nHost: x\r\n\r\n'.repeat(2))
  await sleep(Math.random() * 40)
  socket.destroy()
}

async function bursts(url, phase) {
  const requests = ['fixed', 'sliding', 'bucket', 'login', 'slots'].map((name) => ({ path: `/${name}?phase=${phase}` }))
  const results = []
  for (const connections of [5, 40, 15]) {
    const load = autocannon({
      url,
      requests,
      connections,
      amount: 20 * connections,
      timeout: 3,
      bailout: 50,
      sampleInt: 50
    })
    for (let count = 0; count < 10; count++) await hangUp(url)
    results.push(await load)
    await sleep(100)
  }
  return results
}

function mostAtOnce(spans) {
  const edges = spans
    .flatMap(([from, to]) => [
      [from + 2, 1],
      [to - 2, -1]
    ])
    .sort(([a], [b]) => a - b)
  let running = 0
  return Math.max(
    0,
    ...edges.map(([, change]) => {
      running += change
      return running
    })
  )
}

async function everyPermitReturns() {
  for (let tries = 0; tries < 100; tries++) {
    if ((await Promise.all(servers.map((server) => server.round()))).every(({ isIdle }) => isIdle)) return
    await sleep(100)
  }
  assert.fail('a permit or a waiter is still there after 10 s, or a server has not seen Redis return')
}

const heaps = []
let [phase, answered, judged] = [0, 0, 0]
try {
  for (let cycle = 1; cycle <= cycles; cycle++) {
    for (const [name, fault] of Object.entries(faults)) {
      phase++
      // Redis may have been emptied since the last phase.
      for (const server of servers) await server.round('override')
      const refusedUrls = await getRefused(servers, phase)
      const [loads] = await Promise.all([
        Promise.all(servers.map(({ url }) => bursts(url, phase))),
        sleep(500).then(() => fault(refusedUrls))
      ])
      for (const result of loads.slice(0, name === 'a server killed' ? 2 : 3).flat()) {
        assert.equal(result.timeouts + result.errors + result['5xx'], 0, `${name}: no request hangs or fails`)
        answered += result['2xx'] + result['4xx']
      }
      await everyPermitReturns()
      const reports = await Promise.all(servers.map((server) => server.round('collect')))
      heaps.push(reports[0].heapMb)
      if (name.startsWith('Redis') || reports.some(({ outages }) => outages > 0)) continue
      judged++
      assert.deepEqual(reports[0].busiest.key, { ip: '127.0.0.1' }, `${name}: the top caller`)
      for (const policy of ['fixed', 'sliding', 'bucket']) {
        const admitted = reports.reduce((sum, report) => sum + (report.admitted[policy] ?? 0), 0)
        assert.ok(
          name === 'none' ? admitted === MAX : admitted <= MAX,
          `${name}: ${policy} admitted ${admitted} of ${MAX}`
        )
      }
      assert.ok(mostAtOnce(reports.flatMap(({ spans }) => spans)) <= SLOTS, `${name}: too many handlers at once`)
    }
    await floodMemory()
    await reshard(cluster, cycle)
    console.log(`Cycle ${cycle}: ${answered} requests answered, heap ${heaps.at(-1).toFixed(1)} MB`)
  }
  assert.ok(judged > 0, 'Redis was never healthy for a whole phase')
  assert.ok(heaps.at(-1) < heaps[2] + 5, `the heap grew from ${heaps[2]} to ${heaps.at(-1)} MB`)
  console.log(`No request hung, every permit returned, the heap is flat, and limits held in ${judged} healthy phases.`)
  console.log('No outage, flood of keys or reshard freed a caller.')
} finally {
  await Promise.all([redis.stop(), cluster.stop(), ...servers.map((server) => server.stop())])
}
