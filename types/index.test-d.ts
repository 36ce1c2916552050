import { Type, type TypeBoxTypeProvider } from '@fastify/type-provider-typebox'
import { metrics } from '@opentelemetry/api'
import Database from 'better-sqlite3'
import Fastify, { type FastifyRequest } from 'fastify'
import rateLimitPlugin, { type Lease, type PolicyOptions, redisStore, refusalSchema } from 'fastify-rate-policies'
import { createLimiter, createThrottle, memoryStore, postgresStore, sqliteStore } from 'fastify-rate-policies/core'
import { Cluster, Redis } from 'ioredis'
import { Redis as Valkey } from 'iovalkey'
import { Pool } from 'pg'
import { createClient, createCluster } from 'redis'

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false
declare function exactly<Expected>(): <Actual>(
  value: Actual,
  ...mismatch: Same<Actual, Expected> extends true ? [] : [never]
) => void

sqliteStore(new Database(), { table: 'limits' })
postgresStore(new Pool(), { timeout: '2s' })

const app = Fastify().withTypeProvider<TypeBoxTypeProvider>()
await app.register(rateLimitPlugin, {
  store: memoryStore({ maxKeys: 10 }),
  meter: metrics.getMeter('test'),
  policies: {
    env: { max: process.env.MAX ?? 100, timeWindow: '1 minute' },
    month: { max: async (request) => request.ip.length, timeWindow: { calendar: 'month' } },
    search: { algorithm: 'token-bucket', max: 100, refill: 20, timeWindow: '10s' },
    reports: { algorithm: 'concurrency', max: 2, queue: { limit: 5, maxWait: '10s' } },
    capacity: { algorithm: 'adaptive', weight: (request) => request.ip.length, queue: { maxWait: '1s' } },
    login: {
      max: 5,
      timeWindow: '15m',
      partitionBy: (request: FastifyRequest<{ Body: { account: string } }>) => request.body.account,
      onRejected: (_request, reply, lease) => reply.send(lease.reason)
    }
  },
  throttles: { provider: { limits: [{ max: 50, timeWindow: '1s', segments: 20 }] } },
  global: ['env', { max: 1, timeWindow: 1000 }]
})

const schema = {
  querystring: Type.Object({ n: Type.Integer() }),
  response: { 200: Type.Integer(), 429: refusalSchema }
}
app.get('/', { schema, config: { rateLimit: { policy: 'search', cost: 10, global: false } } }, async (request) => {
  exactly<Lease | null>()(request.rateLimit)
  exactly<string>()(request.rateLimitAddress)
  exactly<number>()(request.query.n)
  return request.query.n
})
app.get('/', { config: { rateLimit: async (request) => (request.query ? ['a', 'b'] : false) } }, () => '')
app.useRateLimit(false).rateLimits.limiter('env').peek({ user: 1 })
// @ts-expect-error true selects nothing
app.get('/', { config: { rateLimit: true } }, () => '')
// @ts-expect-error an option of another algorithm
app.get('/', { config: { rateLimit: { max: 1, timeWindow: 1, refill: 1 } } }, () => '')
app.register(rateLimitPlugin, { max: 1, timeWindow: '1m', global: false, headers: 'ratelimit' })
app.get('/', { config: { rateLimit: { max: 1 } } }, async (request) =>
  exactly<Lease | null>()(await request.checkRateLimit('a'))
)
// @ts-expect-error algorithm belongs in a policy
app.register(rateLimitPlugin, { algorithm: 'token-bucket' })

export const wrong: PolicyOptions[] = [
  // @ts-expect-error refill belongs to the token bucket
  { max: 1, timeWindow: 1, refill: 1 },
  // @ts-expect-error segments belongs to the sliding window
  { algorithm: 'token-bucket', max: 1, timeWindow: 1, segments: 1 },
  // @ts-expect-error concurrency has no window
  { algorithm: 'concurrency', max: 1, timeWindow: 1 },
  // @ts-expect-error calendars are for fixed windows
  { algorithm: 'sliding-window', max: 1, timeWindow: { calendar: 'day' } },
  // @ts-expect-error concurrency permits always return
  { algorithm: 'concurrency', max: 1, count: 'failed' },
  // @ts-expect-error timeWindow is required
  { max: 1 },
  // @ts-expect-error an object is no key
  { max: 1, timeWindow: 1, partitionBy: () => ({}) }
]

for (const client of [new Redis(), new Cluster([]), new Valkey(), createClient(), createCluster({ rootNodes: [] })]) {
  redisStore(client, { timeout: '1s' })
}
// @ts-expect-error a URL is no client
redisStore('redis://localhost')

using lease = await createLimiter({ name: 'sms', max: 5, timeWindow: '1h' }).acquire('key', { cost: 2 })
exactly<number | undefined>()(lease.retryAfterMs)

const throttle = createThrottle({ limits: [{ algorithm: 'concurrency', max: 1 }] })
exactly<number>()(await throttle.schedule(async () => 1, { cost: { tokens: 9 } }))
await throttle.consume(['a'], (item) => exactly<string>()(item), { onError: (_error, item) => exactly<string>()(item) })
export const customFetch: typeof fetch = throttle.fetch
