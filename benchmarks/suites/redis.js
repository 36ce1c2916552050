import { Redis } from 'ioredis'
import { startCluster, startRedis } from '../../scripts/redis-server.js'
import { compare, format, start, table, times } from '../harness.js'

const BUSY = { inFlight: 256, calls: 40_000 }
const FLOOD = 2e6

function everyone(args) {
  const contenders = { ours: { library: 'ours', ...args } }
  for (const library of ['rate-limiter-flexible', '@fastify/rate-limit']) {
    for (const pipelining of [false, true]) contenders[`${library} ${pipelining}`] = { library, pipelining, ...args }
  }
  return contenders
}

export async function redis(chart) {
  const [server, cluster] = [await startRedis(), await startCluster()]
  const admin = new Redis(server.url)
  const single = { redis: server.url }
  const works = [
    ['256 in flight, 10,000 keys', { ...single, ...BUSY }],
    ['256 in flight, 1 key', { ...single, ...BUSY, keys: 1, calls: 100_000 }],
    ['256 in flight, new keys', { ...single, ...BUSY, spread: 'new' }],
    ['2,560 in flight, 10,000 keys', { ...single, ...BUSY, inFlight: 2560 }],
    ['One call at a time', { ...single, calls: 3000, keys: 1000 }],
    ['256 in flight, three-node cluster', { seeds: cluster.seeds, ...BUSY }]
  ]
  const rows = []
  for (const [label, args] of works) {
    const { ours, ...peers } = await compare('limiter', everyone(args), { rounds: 12, warmUp: 5 })
    const best = Math.min(...Object.values(peers).map(({ ns }) => ns))
    chart.push([`Redis: ${label.toLowerCase()}`, best / ours.ns])
    rows.push([label, 1e9 / ours.ns, 1e9 / best, times(best / ours.ns)])
    await admin.flushall()
  }

  const usedBytes = async () => Number(/used_memory:(\d+)/.exec(await admin.info('memory'))[1])
  const costs = []
  for (const algorithm of ['fixed-window', 'sliding-window', 'token-bucket', 'concurrency']) {
    const args = { library: 'ours', algorithm, ...single, ...BUSY }
    const { ours } = await compare('limiter', { ours: args }, { rounds: 5 })
    await admin.flushall()
    const before = await usedBytes()
    const worker = await start('limiter', { ...args, keys: 100_000, keepsPermits: true })
    costs.push([algorithm, 1e9 / ours.ns, ours.redisUs, ((await usedBytes()) - before) / 100_000])
    await worker.stop()
    await admin.flushall()
  }

  const { flood } = await compare(
    'limiter',
    { flood: { library: 'ours', ...single, keys: 1, max: 1, calls: FLOOD } },
    { rounds: 1, warmUp: 0 }
  )
  admin.disconnect()
  await Promise.all([server.stop(), cluster.stop()])
  return [
    table(['Decisions a second', 'ours', 'best peer', 'ratio'], rows),
    table(['256 in flight, 10,000 keys', 'decisions a second', 'Redis CPU per decision, µs', 'bytes per key'], costs),
    `Calls that reached Redis in a flood of ${format(FLOOD)} from one refused caller: ${format(flood.scriptsPerCall * FLOOD, 0)}.`
  ].join('\n\n')
}
