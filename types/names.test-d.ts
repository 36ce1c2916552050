import Fastify from 'fastify'
import rateLimitPlugin from 'fastify-rate-policies'

declare module 'fastify-rate-policies' {
  interface RateLimitPolicyNames {
    search: true
    login: true
  }
}

const app = Fastify()
await app.register(rateLimitPlugin, { policies: { search: { max: 1, timeWindow: 1 } }, global: 'search' })
app.get('/', { config: { rateLimit: ['search', { policy: 'login', cost: 2 }] } }, () => '')
// @ts-expect-error misspelt
app.get('/', { config: { rateLimit: 'serach' } }, () => '')
// @ts-expect-error misspelt
app.useRateLimit({ policy: 'serach' })
// @ts-expect-error misspelt
app.rateLimits.limiter('serach')
// @ts-expect-error misspelt
app.register(rateLimitPlugin, { policies: { serach: { max: 1, timeWindow: 1 } } })
