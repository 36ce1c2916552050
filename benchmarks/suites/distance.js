import { startDelayRelay } from '../../scripts/delay-relay.js'
import { startRedis } from '../../scripts/redis-server.js'
import { compare, table, times } from '../harness.js'

const ROUND_TRIPS_MS = [1, 5, 50]
const LIBRARIES = ['ours', 'rate-limiter-flexible', '@fastify/rate-limit']
const LOADS = { '1,000 arrivals a second': { perSecond: 1000 }, '32 callers': { callers: 32 } }

export async function distance() {
  const server = await startRedis()
  const rows = []
  for (const roundTripMs of ROUND_TRIPS_MS) {
    const relay = await startDelayRelay(server.port, roundTripMs)
    for (const [label, load] of Object.entries(LOADS)) {
      const contenders = Object.fromEntries(
        LIBRARIES.map((library) => [library, { library, redis: relay.url, ...load }])
      )
      const { ours, ...peers } = await compare('latency', contenders, { rounds: 6, warmUp: 1 })
      const bestMs = Math.min(...Object.values(peers).map(({ medianMs }) => medianMs))
      rows.push([`${roundTripMs} ms away, ${label}`, ours.medianMs, bestMs, times(ours.medianMs / bestMs)])
    }
    await relay.stop()
  }
  await server.stop()
  return table(['Median wait for a decision, ms', 'ours', 'best peer', 'ours / peer'], rows)
}
