// npm run demo. A small API with a few simulated tenants, one of them noisy, and the operator's page to watch them on.
import { setTimeout as sleep } from 'node:timers/promises'
import Fastify from 'fastify'
import rateLimitPlugin from 'fastify-rate-policies'
import dashboard from 'fastify-rate-policies/dashboard'
import { authorize } from './local-operator.js'

const REQUESTS_A_SECOND = { acme: 3, globex: 2, initech: 1, hooli: 0.5, 'noisy-corp': 25 }
const PATHS = ['/orders', '/orders', '/orders', '/orders', '/search', '/search', '/report']

const app = Fastify({ logger: { level: 'warn' } })
await app.register(rateLimitPlugin, {
  identify: (request) => request.headers['x-tenant'],
  policies: {
    api: { algorithm: 'sliding-window', max: 200, timeWindow: '20s' },
    monthly: { max: ({ headers }) => (headers['x-tenant'] === 'acme' ? 5e6 : 1e6), timeWindow: { calendar: 'month' } },
    'stricter search': { algorithm: 'token-bucket', max: 10, refill: 1, timeWindow: '1s', shadow: true },
    reports: { algorithm: 'concurrency', max: 2, queue: { limit: 3 } },
    login: { max: 5, timeWindow: '1 minute', count: 'failed', block: '10m' },
    capacity: { algorithm: 'adaptive' }
  },
  throttles: { mail: { limits: [{ max: 2, timeWindow: '1s' }] } },
  default: ['api', 'monthly', 'capacity']
})
await app.register(dashboard, { prefix: '/limits', authorize })

const selecting = (...rateLimit) => ({ config: { rateLimit } })
app.get('/orders', () => sleep(10, []))
app.get('/search', selecting('api', 'monthly', 'stricter search'), () => sleep(30, []))
app.get('/report', selecting('api', 'reports'), async () => {
  await sleep(800)
  return app.rateLimits.throttle('mail').schedule(() => sleep(50, 'Sent'))
})
app.post('/login', selecting('login'), (_request, reply) => reply.code(401).send('Wrong password'))

const url = await app.listen({ host: '127.0.0.1', port: Number(process.env.PORT || 3000) })
console.log(`The operator's page is at ${url}/limits. Stop with Ctrl-C.`)

async function keepCalling(perSecond, request) {
  for (;;) {
    await sleep((2000 * Math.random()) / perSecond)
    app.inject(request()).catch(console.error)
  }
}

for (const [tenant, perSecond] of Object.entries(REQUESTS_A_SECOND)) {
  keepCalling(perSecond, () => ({
    url: PATHS[Math.floor(Math.random() * PATHS.length)],
    headers: { 'x-tenant': tenant }
  }))
}
keepCalling(1, () => ({ method: 'POST', url: '/login', remoteAddress: '203.0.113.9' }))
