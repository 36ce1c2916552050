import { setTimeout as sleep } from 'node:timers/promises'
import Fastify from 'fastify'
import rateLimitPlugin, { redisStore } from 'fastify-rate-policies'
import { Redis } from 'ioredis'

export const MAX = 200
export const SLOTS = 6

export default async function create({ redis }) {
  const client = new Redis(redis, { retryStrategy: () => 100 }).on('error', () => {})
  const store = redisStore(client, { leaseTime: '1s' })
  let [isDown, outages] = [false, 0]
  store.watch(({ state }) => {
    isDown = state === 'down'
    if (isDown) outages++
  })

  // Each phase of the soak counts in partitions of its own.
  const partitionBy = (request) => request.query.phase
  const policies = {
    // Its max is doubled by an override, so that the count shows whether that is in force.
    fixed: { max: MAX / 2, timeWindow: '1m', partitionBy },
    sliding: { algorithm: 'sliding-window', max: MAX, timeWindow: '1m', partitionBy },
    bucket: { algorithm: 'token-bucket', max: MAX, refill: 1, timeWindow: '1h', partitionBy },
    quota: { max: 3, timeWindow: { calendar: 'month' }, partitionBy },
    guess: { max: 3, timeWindow: '1m', count: 'failed', block: '1m', partitionBy },
    slots: { algorithm: 'concurrency', max: SLOTS, partitionBy: 'none', queue: { limit: 10, maxWait: 300 } },
    login: { max: 5, timeWindow: '1s', count: 'failed', block: 500, partitionBy: (request) => request.id }
  }
  const app = Fastify()
  await app.register(rateLimitPlugin, {
    store,
    policies,
    global: [{ max: 1e9, timeWindow: '1s' }, { algorithm: 'adaptive' }]
  })

  let admitted = {}
  let spans = []
  const now = () => performance.timeOrigin + performance.now()
  for (const name of ['fixed', 'sliding', 'bucket']) {
    app.get(`/${name}`, { config: { rateLimit: name } }, async () => {
      admitted[name] = (admitted[name] ?? 0) + 1
      return 'ok'
    })
  }
  app.get('/slots', { config: { rateLimit: 'slots' } }, async () => {
    const start = now()
    await sleep(20)
    return spans.push([start, now()])
  })
  app.get('/login', { config: { rateLimit: 'login' } }, async (_request, reply) =>
    reply.code(Math.random() < 0.5 ? 401 : 200).send()
  )
  app.get('/quota', { config: { rateLimit: 'quota' } }, async () => 'ok')
  app.get('/guess', { config: { rateLimit: 'guess' } }, async (_request, reply) => reply.code(401).send())
  const url = await app.listen({ host: '127.0.0.1', port: 0 })

  return async (question) => {
    if (question === 'override') await app.rateLimits.limiter('fixed').override({ scale: 2 })
    const all = Object.values(app.rateLimits.stats())
    const free = (await app.rateLimits.limiter('slots').peek()).remaining
    if (question !== 'collect')
      return { url, isIdle: !isDown && all.every(({ active, queued }) => active + queued === 0) && free === SLOTS }
    const [busiest] = await app.rateLimits.top('global')
    globalThis.gc()
    const report = { busiest, admitted, spans, outages, heapMb: process.memoryUsage().heapUsed / 1e6 }
    ;[admitted, spans, outages] = [{}, [], 0]
    return report
  }
}
