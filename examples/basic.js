// npm start. With REDIS_URL set, copies of this server share their limits.
import { setTimeout as sleep } from 'node:timers/promises'
import fastifyRedis from '@fastify/redis'
import Fastify from 'fastify'
import rateLimitPlugin, { redisStore } from 'fastify-rate-policies'
import dashboard from 'fastify-rate-policies/dashboard'
import { authorize } from './local-operator.js'

const app = Fastify({ logger: { level: 'warn' } })
const redisUrl = process.env.REDIS_URL?.trim()
if (redisUrl) await app.register(fastifyRedis, { url: redisUrl })

await app.register(rateLimitPlugin, {
  store: redisUrl ? redisStore(app.redis) : undefined,
  policies: {
    home: { max: 10, timeWindow: '1 minute' },
    search: { algorithm: 'token-bucket', max: 5, refill: 1, timeWindow: '2s' },
    reports: { algorithm: 'concurrency', max: 1, queue: { limit: 2, maxWait: '10s' } }
  }
})

await app.register(dashboard, { prefix: '/limits', authorize })

app.get('/', { config: { rateLimit: 'home' } }, async (request) => ({ remaining: request.rateLimit.remaining }))
app.get('/search', { config: { rateLimit: 'search' } }, async () => ({ results: [] }))
app.get('/report', { config: { rateLimit: 'reports' } }, () => sleep(1000, { report: 'done' }))
app.get('/health', { config: { rateLimit: false } }, async () => app.rateLimits.stats())

const url = await app.listen({ host: '127.0.0.1', port: Number(process.env.PORT || 3000) })
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => app.close())

console.log(`Listening on ${url}, counting in ${redisUrl ? 'Redis' : 'memory'}. The operator's page is at ${url}/limits. Try:

  curl -i ${url}/                                  # 10 a minute
  curl -s '${url}/search?[1-7]' -w '\\n'            # a burst of 5, then one every 2 s
  curl --no-progress-meter -Z --parallel-immediate '${url}/report?[1-4]' -w '\\n'  # one runs, two wait, one is refused
  curl ${url}/health                               # never limited`)
