import { once } from 'node:events'
import auth from '@fastify/auth'
import cors from '@fastify/cors'
import fastifyRedis from '@fastify/redis'
import swagger from '@fastify/swagger'
import { Type, TypeBoxValidatorCompiler } from '@fastify/type-provider-typebox'
import websocket from '@fastify/websocket'
import rateLimitPlugin, { redisStore, refusalSchema } from 'fastify-rate-policies'
import t from 'tap'
import { WebSocket } from 'ws'
import { as, bareApp, build, limited, ok, perMinute, responses, signIn, statuses } from '../helpers/app.js'
import { realRedis, until } from '../helpers/stores.js'

for (const isCorsFirst of [true, false]) {
  t.test(
    `with @fastify/cors ${isCorsFirst ? 'before' : 'after'} the plugin, preflights are free and quota headers are exposed`,
    async (t) => {
      const app = bareApp(t)
      const plugins = [
        [cors, { exposedHeaders: ['x-own'] }],
        [rateLimitPlugin, { global: perMinute(1) }]
      ]
      for (const [plugin, options] of isCorsFirst ? plugins : plugins.reverse()) await app.register(plugin, options)
      app.get('/', ok)
      const headers = { origin: 'https://example.com', 'access-control-request-method': 'GET' }
      const preflight = { method: 'OPTIONS', headers }
      const all = await responses(app, [preflight, preflight, { headers }, { headers }])
      t.same(
        all.map(({ statusCode }) => statusCode),
        [204, 204, 200, 429]
      )
      for (const response of all.slice(2)) {
        t.has(response.headers, {
          'access-control-allow-origin': '*',
          'access-control-expose-headers':
            'x-own, x-ratelimit-limit, x-ratelimit-remaining, x-ratelimit-reset, retry-after'
        })
      }
    }
  )
}

t.test('a user whom @fastify/auth signs in has a quota of her own', async (t) => {
  const app = await build(t, { global: perMinute(1) })
  await app.register(auth)
  app.get('/', { preHandler: app.auth([signIn]) }, ok)
  t.same(await statuses(app, [as('a'), as('b'), as('a')]), [200, 200, 429])
})

t.test('the client of @fastify/redis can keep the counters', async (t) => {
  const { server, client } = await realRedis(t)
  const app = bareApp(t)
  await app.register(fastifyRedis, { url: server.url })
  await app.register(rateLimitPlugin, { store: redisStore(app.redis), global: perMinute(1) })
  t.same(await statuses(app.get('/', ok), 2), [200, 429])
  t.same(await client.keys('*global*'), ['frp:v1:{qn}:inline/global:f60000:a:127.0.0.1'])
})

/** One socket is open. The server answers each message with whether its limit allowed it. */
async function withOpenSocket(t) {
  const policies = { sockets: { algorithm: 'concurrency', max: 1 }, messages: perMinute(1) }
  const app = await build(t, { policies })
  await app.register(websocket)
  app.get('/', limited('sockets', { websocket: true }), (socket, request) => {
    const caller = { ip: request.rateLimitAddress }
    socket.on('message', async () =>
      socket.send(`${(await app.rateLimits.limiter('messages').acquire(caller)).allowed}`)
    )
  })
  const url = (await app.listen({ host: '127.0.0.1', port: 0 })).replace('http', 'ws')
  const socket = new WebSocket(url)
  await once(socket, 'open')
  return { app, url, socket }
}

t.test('a connection of @fastify/websocket holds a permit until it closes', async (t) => {
  const { app, url, socket } = await withOpenSocket(t)
  await t.rejects(once(new WebSocket(url), 'open'), /429/)
  socket.close()
  await until(() => app.rateLimits.stats().sockets.active === 0)
})

t.test('the messages of a WebSocket can be limited by its address', async (t) => {
  const { socket } = await withOpenSocket(t)
  for (const expected of ['true', 'false']) {
    socket.send('hello')
    t.equal(String((await once(socket, 'message'))[0]), expected)
  }
  socket.close()
})

async function withTypeBox(t) {
  const app = await build(t, {})
  await app.setValidatorCompiler(TypeBoxValidatorCompiler).register(swagger, { openapi: {} })
  const schema = {
    querystring: Type.Object({ n: Type.Integer() }),
    response: { 200: Type.String(), 429: refusalSchema }
  }
  return app.get('/', limited(perMinute(5, { hook: 'preHandler', cost: (request) => request.query.n }), { schema }), ok)
}

t.test('a cost can come from a query that TypeBox has validated', async (t) => {
  t.same(await statuses(await withTypeBox(t), ['/?n=x', '/?n=5', '/?n=1']), [400, 200, 429])
})

t.test('@fastify/swagger documents the fields that a refusal has', async (t) => {
  const app = await withTypeBox(t)
  const [, refusal] = await responses(app, ['/?n=5', '/?n=1'])
  const documented = app.swagger().paths['/'].get.responses[429].content['application/json'].schema
  t.same(Object.keys(refusal.json()), Object.keys(documented.properties))
})
