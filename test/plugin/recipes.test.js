import autoload from '@fastify/autoload'
import rateLimitPlugin from 'fastify-rate-policies'
import t from 'tap'
import { bareApp, ok, perMinute, statuses } from '../helpers/app.js'
import { onBothStoresInRealTime } from '../helpers/real-time.js'
import { onStore, runRecipe, writeRecipe } from '../helpers/recipes.js'
import { listen } from '../helpers/sockets.js'
import { until } from '../helpers/stores.js'

const test = await onBothStoresInRealTime(t)

async function appFrom(t, heading, store, given) {
  const app = bareApp(t)
  await runRecipe(t, heading, { app, rateLimitPlugin: onStore(rateLimitPlugin, store), ...given })
  return app
}

for (const path of ['/events', '/raw-events']) {
  const serve = async (t, store) => {
    const app = await appFrom(t, 'Server-sent events', store)
    const { send } = await listen(t, app)
    const open = async () => {
      const socket = send(`GET ${path} HTTP/1.1\r\nhost: a\r\n\r\n`)
      await until(() => /hello|FST_RATE/.test(socket.received))
      return socket
    }
    return { app, open }
  }

  await test(`the stream of ${path} has its quota headers`, async (t, { store }) => {
    const { open } = await serve(t, store)
    const { received } = await open()
    t.match(received, 'content-type: text/event-stream')
    t.match(received, 'x-ratelimit-remaining: 29')
  })

  await test(`the stream of ${path} holds a permit until the client closes it`, async (t, { store }) => {
    const { app, open } = await serve(t, store)
    const [first, , third] = [await open(), await open(), await open()]
    t.match(third.received, /^HTTP\/1.1 429/)
    first.destroy()
    await until(async () => (await app.rateLimits.limiter('streams').peek({ ip: '127.0.0.1' })).allowed)
    t.match((await open()).received, /^HTTP\/1.1 200/)
  })
}

async function query(t, store, text) {
  const app = await appFrom(t, 'GraphQL cost', store, { findDocuments: async () => ['a'] })
  return app.inject({ method: 'POST', url: '/graphql', payload: { query: text } })
}

await test('each GraphQL field is charged its cost', async (t, { store }) => {
  const { headers } = await query(t, store, '{ a: documents(first: 300) b: documents(first: 200) }')
  t.equal(headers['x-ratelimit-remaining'], '500')
})

await test('a GraphQL field past the limit is an error, and the others are served', async (t, { store }) => {
  const response = await query(t, store, '{ a: documents(first: 600) b: documents(first: 600) }')
  const { data, errors } = response.json()
  t.same([response.statusCode, data], [200, { a: ['a'], b: null }])
  t.match(errors, [{ message: /Rate limit exceeded/, path: ['b'] }])
})

await test('under @fastify/autoload, the wrapper starts with shared options and limits', async (t, { store }) => {
  const { folder } = writeRecipe(t, '@fastify/autoload')
  const app = bareApp(t)
  app.register(autoload, { dir: folder, options: { databaseUrl: 'shared', rateLimit: perMinute(1, { store }) } })
  app.register(async (scope) => scope.get('/', ok))
  t.same(await statuses(app, 2), [200, 429])
})

await test('the usage route shows what a customer has spent since its billing day', async (t, { store }) => {
  const subscribedAt = new Date(Date.now() - 3_600_000)
  const app = bareApp(t)
  app.addHook('onRequest', async (request) => {
    request.user = { id: 'ada', subscribedAt }
  })
  await runRecipe(t, 'A billing period, and a usage route', { app, rateLimitPlugin: onStore(rateLimitPlugin, store) })
  app.get('/', ok)
  await statuses(app, 3)
  const [usage] = (await app.inject('/usage')).json()
  t.has(usage, { policy: 'monthly', max: 100_000, used: 3, remaining: 99_997 })
  t.ok(new Date(usage.resetAt) - subscribedAt > 26 * 86_400_000)
})
