import assert from 'node:assert/strict'
import autocannon from 'autocannon'
import { startRedis } from '../../scripts/redis-server.js'
import { compare, start, table, times } from '../harness.js'

async function load(url, options) {
  const result = await autocannon({ url, connections: 100, sampleInt: 50, ...options })
  assert.equal(result.errors + result.timeouts + result['5xx'], 0, 'no request fails')
  return result
}

/** Requests a second over sockets, from another process. */
export async function http(chart) {
  const server = await startRedis()
  const measure = async (worker) => {
    const result = await load(await worker.round(), { duration: 1.5 })
    assert.equal(result.non2xx, 0)
    return { us: (1000 * (result.finish - result.start)) / result['2xx'] }
  }
  const rows = []
  for (const [label, redis] of [
    ['Memory', undefined],
    ['Redis', server.url]
  ]) {
    const contenders = { bare: { library: 'bare' }, ours: { library: 'ours', redis } }
    for (const library of ['rate-limiter-flexible', '@fastify/rate-limit']) {
      for (const pipelining of redis ? [false, true] : [false])
        contenders[`${library} ${pipelining}`] = { library, redis, pipelining }
    }
    const { bare, ours, ...peers } = await compare('server', contenders, { rounds: 4, warmUp: 1, measure })
    const best = Math.min(...Object.values(peers).map(({ us }) => us))
    chart.push([`HTTP throughput: ${label}`, best / ours.us])
    rows.push([label, 1e6 / bare.us, 1e6 / ours.us, 1e6 / best, times(best / ours.us)])
  }
  await server.stop()
  return table(['Requests a second, 100 connections', 'bare Fastify', 'ours', 'best peer', 'ratio'], rows)
}

/** For CI: fails on an error or a wrong count, never on timing. */
export async function smoke() {
  const server = await startRedis()
  const rows = []
  for (const redis of [undefined, server.url]) {
    for (const algorithm of ['fixed-window', 'sliding-window', 'token-bucket']) {
      const worker = await start('server', { library: 'ours', algorithm, max: 2000, redis })
      const result = await load(await worker.round(), { amount: 5000 })
      await worker.stop()
      assert.deepEqual([result['2xx'], result['4xx']], [2000, 3000])
      rows.push([redis ? 'Redis' : 'Memory', algorithm, result['2xx'], result['4xx']])
    }
  }
  await server.stop()
  return table(['Store', 'Algorithm', 'Admitted', 'Refused'], rows)
}
