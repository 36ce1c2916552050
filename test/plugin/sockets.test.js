import { AsyncLocalStorage } from 'node:async_hooks'
import { once } from 'node:events'
import http2 from 'node:http2'
import { connect } from 'node:net'
import { PassThrough, Readable } from 'node:stream'
import rateLimitPlugin, { memoryStore, redisStore } from 'fastify-rate-policies'
import t from 'tap'
import { bareApp, limited, ok, perMinute } from '../helpers/app.js'
import { gate, realRedis, times, turn, until } from '../helpers/stores.js'

const { client: redis } = await realRedis(t)
let prefixes = 0
const stores = {
  memory: () => memoryStore(),
  redis: () => redisStore(redis, { prefix: `${++prefixes}:`, timeout: '5s' })
}

async function test(name, body) {
  for (const [kind, newStore] of Object.entries(stores)) await t.test(`${name} (${kind})`, (t) => body(t, newStore))
}

/** The routes are declared before the plugin loads, which is the harder case. */
async function serve(t, newStore, policy, declare, serverOptions) {
  const app = bareApp(t, serverOptions)
  const slot = { algorithm: 'concurrency', max: 1, partitionBy: 'none', ...policy }
  const policies = { slot, rate: perMinute(99, { partitionBy: 'none' }) }
  app.register(rateLimitPlugin, { store: newStore(), policies, global: ['slot', 'rate'] })
  declare(app)
  await app.listen({ host: '127.0.0.1', port: 0 })
  const { port } = app.server.address()
  let closed = 0
  app.server.on('connection', (socket) => socket.on('close', () => closed++))
  return {
    app,
    port,
    stats: () => app.rateLimits.stats().slot,
    free: async (name = 'slot') => (await app.rateLimits.limiter(name).peek()).remaining,
    send(text) {
      const socket = connect(port, '127.0.0.1').on('error', () => {})
      socket.write(text)
      t.teardown(() => socket.destroy())
      return socket
    },
    async leave(socket) {
      const before = closed
      socket.destroy()
      await until(() => closed > before)
      await turn()
    }
  }
}

const get = (path = '/') => `GET ${path} HTTP/1.1\r\nHost: x\r\n\r\n`
const post = (body = '{}') =>
  `POST / HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: ${body.length}\r\n\r\n${body}`

const endings = {
  success: [{}, ok],
  value: [{}, () => 'ok'],
  throw: [
    {},
    () => {
      throw new Error('own')
    }
  ],
  rejection: [{}, () => Promise.reject(new Error('own'))],
  callback: [{}, (_request, reply) => void setImmediate(() => reply.send('ok'))],
  stream: [{}, async () => Readable.from(['a', 'b'])],
  raw: [{}, (_request, reply) => void reply.raw.end('ok')],
  hijack: [{}, (_request, reply) => void reply.hijack().raw.end('ok')],
  notFound: [{}, (_request, reply) => void reply.callNotFound()],
  validation: [{ schema: { body: { type: 'array' } } }, ok],
  parsing: [{ bodyLimit: 1 }, ok],
  hook: [{ preHandler: async (_request, reply) => reply.code(403).send() }, ok]
}

for (const protocol of ['HTTP/1', 'HTTP/2', 'inject']) {
  await test(`${protocol}: the permit returns exactly once, however the request ends`, async (t, newStore) => {
    const declare = (app) => {
      for (const [name, [options, handler]] of Object.entries(endings)) app.post(`/${name}`, options, handler)
    }
    const { app, port, stats, free } = await serve(t, newStore, { max: 2 }, declare, { http2: protocol === 'HTTP/2' })
    await app.rateLimits.limiter('slot').acquire()
    const headers = { 'content-type': 'application/json' }
    const session = protocol === 'HTTP/2' ? http2.connect(`http://127.0.0.1:${port}`) : undefined
    const request = {
      'HTTP/1': async (url) =>
        (await fetch(`http://127.0.0.1:${port}${url}`, { method: 'POST', headers, body: '{}' })).text(),
      'HTTP/2': (url) =>
        session
          .request({ ':method': 'POST', ':path': url, ...headers })
          .end('{}')
          .toArray(),
      inject: (url) => app.inject({ method: 'POST', url, headers, body: '{}' })
    }[protocol]
    for (const name of Object.keys(endings)) {
      await request(`/${name}`)
      await until(() => stats().active === 1)
      t.equal(await free(), 1, name)
    }
    t.equal(stats().refused, 0)
    session?.close()
  })
}

const slowHandlers = {
  async: (work) => async () => work,
  'return reply': (work) => async (_request, reply) => {
    work.then((value) => reply.send(value))
    return reply
  },
  callback: (work) => (_request, reply) => void work.then((value) => reply.send(value))
}

for (const [style, make] of Object.entries(slowHandlers)) {
  const slow = () => {
    const [work, started] = [gate(), gate()]
    const handler = (request, reply) => {
      started.open()
      return make(work.opened)(request, reply)
    }
    return { finish: () => work.open('ok'), started: started.opened, handler }
  }

  await test(`${style}: the permit follows the work when the client leaves`, async (t, newStore) => {
    for (const text of [get(), post()]) {
      const { finish, started, handler } = slow()
      const { send, leave, free, stats } = await serve(t, newStore, {}, (app) => app.all('/', handler))
      const socket = send(text)
      await started
      await leave(socket)
      t.equal(await free(), 0)
      finish()
      await until(() => stats().active === 0)
      t.equal(await free(), 1)
    }
  })

  await test(`${style}: the same when an HTTP/2 stream is cancelled`, async (t, newStore) => {
    const { finish, started, handler } = slow()
    const { port, free, stats } = await serve(t, newStore, {}, (app) => app.get('/', handler), { http2: true })
    const session = http2.connect(`http://127.0.0.1:${port}`)
    const stream = session.request({ ':path': '/' })
    await started
    stream.close(http2.constants.NGHTTP2_CANCEL)
    await once(stream, 'close')
    await new Promise((resolve) => session.ping(resolve))
    t.equal(await free(), 0)
    finish()
    await until(() => stats().active === 0)
    session.close()
  })

  if (style === 'return reply') continue
  await test(`${style}: a timeout answers, but the permit waits for the work`, async (t, newStore) => {
    const { finish, handler } = slow()
    const { send, free, stats } = await serve(t, newStore, {}, (app) => app.get('/', { handlerTimeout: 100 }, handler))
    t.match(String(await once(send(get()), 'data')), 'HTTP/1.1 503')
    t.equal(await free(), 0)
    finish()
    await until(() => stats().active === 0)
  })
}

await test('ten clients that hang up never get more than two handlers', async (t, newStore) => {
  const work = gate()
  let started = 0
  const handler = async () => ++started && work.opened
  const { send, leave, stats, free } = await serve(t, newStore, { max: 2 }, (app) => app.get('/', handler))
  for (let sent = 1; sent <= 10; sent++) {
    const socket = send(get())
    await until(() => stats().allowed + stats().refused === sent)
    await leave(socket)
  }
  t.equal(started, 2)
  work.open('ok')
  await until(() => stats().active === 0)
  t.equal(await free(), 2)
})

await test('a stream holds the permit, and maxHold ends what never does', async (t, newStore) => {
  const body = new PassThrough()
  const declare = (app) => app.get('/', async () => body).get('/never', () => new Promise(() => {}))
  const { send, leave, stats, free } = await serve(t, newStore, { maxHold: 50 }, declare)
  body.write('a')
  await once(send(get()), 'data')
  t.equal(await free(), 0)
  body.end()
  await until(() => stats().active === 0)
  const socket = send(get('/never'))
  await until(() => stats().active === 1)
  await leave(socket)
  await until(() => stats().active === 0)
})

await test('a handler does not start once its permit has gone back', async (t, newStore) => {
  const hook = gate()
  const declare = (app) => app.get('/', { preHandler: () => hook.opened }, () => t.fail('ran'))
  const { send, leave, stats, free } = await serve(t, newStore, {}, declare)
  const socket = send(get())
  await until(() => stats().active === 1)
  await leave(socket)
  t.equal(await free(), 1)
  hook.open()
  await turn()
})

await test('waiters that leave, pipelined ones too, free their places and cost nothing', async (t, newStore) => {
  const work = gate()
  let started = 0
  const handler = async () => ++started && work.opened
  const { app, send, leave, stats, free } = await serve(t, newStore, { queue: { limit: 30 } }, (app) =>
    app.all('/', handler)
  )
  const pipeline = send(get().repeat(20))
  await until(() => stats().queued === 19)
  const single = send(post())
  await until(() => stats().queued === 20)
  await leave(single)
  t.equal(stats().queued, 19)
  await leave(pipeline)
  t.equal(stats().queued, 0)
  work.open('ok')
  await until(() => stats().active === 0)
  t.same([started, await free(), await free('rate'), app.logs], [1, 1, 98, []])
})

await test('waiters keep their async context, and closing answers them', async (t, newStore) => {
  const storage = new AsyncLocalStorage()
  const gates = times(3, gate)
  const seen = []
  const { app, send, stats } = await serve(
    t,
    newStore,
    { queue: { limit: 5 } },
    (app) => {
      app.addHook('onRequest', (request, _reply, done) => storage.run(request.params.id, done))
      app.get('/:id', async (request) => seen.push(storage.getStore()) && gates[request.params.id].opened)
    },
    { forceCloseConnections: false }
  )
  const sockets = []
  for (const id of [0, 1, 2]) {
    sockets.push(send(get(`/${id}`)))
    await until(() => stats().active + stats().queued === id + 1)
  }
  gates[0].open('ok')
  await until(() => seen.length === 2)
  t.same(seen, ['0', '1'])
  const closed = app.close()
  t.match(String(await once(sockets[2], 'data')), /^HTTP\/1.1 503.*shutting down/s)
  for (const socket of sockets) socket.destroy()
  await closed
})

await test('hanging up counts as a failure, and as a success once the handler runs', async (t, newStore) => {
  const app = bareApp(t)
  const policies = { failed: perMinute(9, { count: 'failed' }), succeeded: perMinute(9, { count: 'succeeded' }) }
  await app.register(rateLimitPlugin, { store: newStore(), policies })
  let arrived
  const hang = (request) => new Promise(() => arrived.open(request.raw.socket))
  app
    .get('/early', limited(['failed', 'succeeded'], { preHandler: hang }), ok)
    .get('/late', limited(['failed', 'succeeded']), hang)
  await app.listen({ host: '127.0.0.1', port: 0 })
  for (const path of ['/early', '/late']) {
    arrived = gate()
    const socket = connect(app.server.address().port, '127.0.0.1')
    socket.write(get(path))
    const closed = once(await arrived.opened, 'close')
    socket.destroy()
    await closed
  }
  const left = async (name) => (await app.rateLimits.limiter(name).peek({ ip: '127.0.0.1' })).remaining
  t.same([await left('failed'), await left('succeeded')], [7, 8])
})

t.test('a caller who leaves during authentication is still known, and a shadow policy stops nothing', async (t) => {
  const app = bareApp(t)
  await app.register(rateLimitPlugin, { global: [perMinute(9), { algorithm: 'concurrency', max: 1, shadow: true }] })
  const [arrived, handled] = [gate(), gate()]
  const leaves = (request) => arrived.open() ?? once(request.raw.socket, 'close')
  app.get('/', { onRequest: leaves, preHandler: turn }, async (request) => handled.open(request.rateLimitAddress))
  await app.listen({ host: '127.0.0.1', port: 0 })
  const socket = connect(app.server.address().port, '127.0.0.1')
  socket.write(get())
  await arrived.opened
  socket.destroy()
  t.equal(await handled.opened, '127.0.0.1')
})
