import { AsyncLocalStorage } from 'node:async_hooks'
import { once } from 'node:events'
import http2 from 'node:http2'
import { connect } from 'node:net'
import { PassThrough, Readable } from 'node:stream'
import rateLimitPlugin from 'fastify-rate-policies'
import t from 'tap'
import { bareApp, limited, ok, perMinute } from '../helpers/app.js'
import { onBothStoresInRealTime } from '../helpers/real-time.js'
import { gate, turn, until } from '../helpers/stores.js'

const test = await onBothStoresInRealTime(t)

/** The routes are declared before the plugin loads, which is the harder case. */
async function serve(t, store, policy, declare, serverOptions) {
  const app = bareApp(t, serverOptions)
  const slot = { algorithm: 'concurrency', max: 1, partitionBy: 'none', ...policy }
  const policies = { slot, rate: perMinute(99, { partitionBy: 'none' }) }
  app.register(rateLimitPlugin, { store, policies, global: ['slot', 'rate'] })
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
  await test(`${protocol}: the permit returns exactly once, however the request ends`, async (t, { store }) => {
    const declare = (app) => {
      for (const [name, [options, handler]] of Object.entries(endings)) app.post(`/${name}`, options, handler)
    }
    const { app, port, stats, free } = await serve(t, store, { max: 2 }, declare, { http2: protocol === 'HTTP/2' })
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

  for (const [method, text] of Object.entries({ GET: get(), POST: post() })) {
    await test(`${style}: the permit follows the work when the client of a ${method} leaves`, async (t, { store }) => {
      const { finish, started, handler } = slow()
      const { send, leave, free, stats } = await serve(t, store, {}, (app) => app.all('/', handler))
      const socket = send(text)
      await started
      await leave(socket)
      t.equal(await free(), 0)
      finish()
      await until(() => stats().active === 0)
      t.equal(await free(), 1)
    })
  }

  await test(`${style}: the permit follows the work when an HTTP/2 stream is cancelled`, async (t, { store }) => {
    const { finish, started, handler } = slow()
    const { port, free, stats } = await serve(t, store, {}, (app) => app.get('/', handler), { http2: true })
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
  await test(`${style}: a timeout answers, but the permit waits for the work`, async (t, { store }) => {
    const { finish, handler } = slow()
    const { send, free, stats } = await serve(t, store, {}, (app) => app.get('/', { handlerTimeout: 100 }, handler))
    t.match(String(await once(send(get()), 'data')), 'HTTP/1.1 503')
    t.equal(await free(), 0)
    finish()
    await until(() => stats().active === 0)
  })
}

await test('ten clients that hang up never get more than two handlers', async (t, { store }) => {
  const work = gate()
  let started = 0
  const handler = async () => ++started && work.opened
  const { send, leave, stats, free } = await serve(t, store, { max: 2 }, (app) => app.get('/', handler))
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

await test('a stream holds the permit until it ends', async (t, { store }) => {
  const body = new PassThrough()
  const { send, stats, free } = await serve(t, store, { maxHold: 50 }, (app) => app.get('/', async () => body))
  body.write('a')
  await once(send(get()), 'data')
  t.equal(await free(), 0)
  body.end()
  await until(() => stats().active === 0)
})

await test('maxHold frees the permit of a handler that never ends, once its client has left', async (t, { store }) => {
  const declare = (app) => app.get('/', () => new Promise(() => {}))
  const { send, leave, stats } = await serve(t, store, { maxHold: 50 }, declare)
  const socket = send(get())
  await until(() => stats().active === 1)
  await leave(socket)
  await t.resolves(until(() => stats().active === 0))
})

await test('a handler does not start once its permit has gone back', async (t, { store }) => {
  const hook = gate()
  const declare = (app) => app.get('/', { preHandler: () => hook.opened }, () => t.fail('ran'))
  const { send, leave, stats, free } = await serve(t, store, {}, declare)
  const socket = send(get())
  await until(() => stats().active === 1)
  await leave(socket)
  t.equal(await free(), 1)
  hook.open()
  await turn()
})

await test('waiters that leave, pipelined ones too, free their places and cost nothing', async (t, { store }) => {
  const work = gate()
  let started = 0
  const handler = async () => ++started && work.opened
  const { app, send, leave, stats, free } = await serve(t, store, { queue: { limit: 30 } }, (app) =>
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

await test('a waiter keeps its async context', async (t, { store }) => {
  const storage = new AsyncLocalStorage()
  const work = gate()
  const seen = []
  const { send, stats } = await serve(t, store, { queue: { limit: 5 } }, (app) => {
    app.addHook('onRequest', (request, _reply, done) => storage.run(request.params.id, done))
    app.get('/:id', async () => seen.push(storage.getStore()) && work.opened)
  })
  send(get('/holder'))
  await until(() => stats().active === 1)
  send(get('/waiter'))
  await until(() => stats().queued === 1)
  work.open('ok')
  await until(() => seen.length === 2)
  t.same(seen, ['holder', 'waiter'])
})

await test('closing the app answers a waiter with a 503', async (t, { store }) => {
  const declare = (app) => app.get('/', () => new Promise(() => {}))
  const { app, send, stats } = await serve(t, store, { queue: { limit: 5 } }, declare, { forceCloseConnections: false })
  const holder = send(get())
  await until(() => stats().active === 1)
  const waiter = send(get())
  await until(() => stats().queued === 1)
  const closed = app.close()
  t.match(String(await once(waiter, 'data')), /^HTTP\/1.1 503.*shutting down/s)
  for (const socket of [holder, waiter]) socket.destroy()
  await closed
})

/** What a policy on failures and one on successes count, when a client hangs up during the route's `step`. */
async function countedAfterHangUp(t, store, step) {
  const app = bareApp(t)
  const policies = { failed: perMinute(9, { count: 'failed' }), succeeded: perMinute(9, { count: 'succeeded' }) }
  await app.register(rateLimitPlugin, { store, policies })
  const arrived = gate()
  const hang = (request) => new Promise(() => arrived.open(request.raw.socket))
  app.get('/', limited(['failed', 'succeeded'], { handler: ok, [step]: hang }))
  await app.listen({ host: '127.0.0.1', port: 0 })
  const socket = connect(app.server.address().port, '127.0.0.1')
  socket.write(get())
  const closed = once(await arrived.opened, 'close')
  socket.destroy()
  await closed
  const spent = async (name) => 9 - (await app.rateLimits.limiter(name).peek({ ip: '127.0.0.1' })).remaining
  return { failed: await spent('failed'), succeeded: await spent('succeeded') }
}

await test('hanging up before the handler counts as a failure', async (t, { store }) => {
  t.same(await countedAfterHangUp(t, store, 'preHandler'), { failed: 1, succeeded: 0 })
})

await test('hanging up while the handler runs counts as a failure and as a success', async (t, { store }) => {
  t.same(await countedAfterHangUp(t, store, 'handler'), { failed: 1, succeeded: 1 })
})

t.test(
  'under a shadow policy, a caller who leaves during authentication reaches the handler with its address',
  async (t) => {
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
  }
)
