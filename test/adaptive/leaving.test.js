import { once } from 'node:events'
import { connect } from 'node:http2'
import { Writable } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import Fastify from 'fastify'
import { rateLimitPlugin } from 'fastify-rate-policies'
import t from 'tap'
import { build, limited, ok, perMinute } from '../helpers/app.js'
import { listen, post } from '../helpers/sockets.js'
import { gate, until } from '../helpers/stores.js'

const GET = 'GET / HTTP/1.1\r\nhost: a\r\n\r\n'
const pool = { algorithm: 'adaptive', max: 1, queue: { maxWait: '10s' } }
/** Long enough for the open admissions to be looked at. */
const SWEPT_MS = 60

t.test('a handler whose HTTP/2 stream is cancelled holds its place until it ends', async (t) => {
  const app = Fastify({ http2: true })
  await app.register(rateLimitPlugin, { global: pool })
  const { open, opened } = gate()
  app.get('/', () => opened)
  const session = connect(await app.listen({ host: '127.0.0.1', port: 0 }))
  t.teardown(() => {
    session.destroy()
    return app.close()
  })
  const active = () => app.rateLimits.stats().global.active
  const stream = session.request({ ':path': '/' })
  await until(() => active() === 1)
  stream.close()
  await sleep(SWEPT_MS)
  t.equal(active(), 1)
  open()
  await until(() => active() === 0)
})

t.test('a handler whose pipeline from the upload fails holds its place until it answers', async (t) => {
  const app = await build(t, { global: pool })
  const active = () => app.rateLimits.stats().global.active
  const { open, opened } = gate()
  app.addContentTypeParser('text/plain', (_request, _body, done) => done())
  app.post('/', async ({ raw }) => {
    const fullDisk = new Writable({ write: (_chunk, _encoding, done) => done(new Error('full')) })
    await pipeline(raw, fullDisk).catch(() => opened)
    return 'not saved'
  })
  const { send } = await listen(t, app)
  send(post(9, 'x'))
  await once(app.server, 'request')
  await sleep(SWEPT_MS)
  t.equal(active(), 1)
  open()
  await until(() => active() === 0)
})

for (const [moment, isSkipSlow] of Object.entries({ 'after its admission': false, 'just before it': true })) {
  t.test(`a request that waited for another policy, and whose client leaves ${moment}, holds no place`, async (t) => {
    const { open, opened } = gate()
    let hasPaused = false
    const pause = async () => {
      hasPaused = true
      await opened
    }
    const permit = { algorithm: 'concurrency', max: 1, partitionBy: 'none', queue: { limit: 1 } }
    const policies = { permit, pool: { ...pool, partitionBy: 'ip', skip: isSkipSlow ? pause : undefined } }
    const app = await build(t, { policies, global: ['permit', 'pool'] })
    app.all('/', isSkipSlow ? {} : { preHandler: pause }, ok)
    const { send } = await listen(t, app)
    const stats = () => app.rateLimits.stats()
    const holder = await app.rateLimits.limiter('permit').acquire()
    const socket = send(GET)
    await until(() => stats().permit.queued === 1)
    holder.release()
    await until(() => hasPaused)
    socket.destroy()
    await until(() => stats().permit.active === 0)
    open()
    await sleep(SWEPT_MS)
    t.equal(stats().pool.active, 0)
  })
}

t.test("leaving while checkRateLimit waits does not give back the route's quota, as its handler has run", async (t) => {
  const app = await build(t, { policies: { pool } })
  app.get('/', limited(perMinute(1)), (request) => request.checkRateLimit('pool').then(ok))
  const { send } = await listen(t, app)
  const queued = () => app.rateLimits.stats().pool.queued
  const holder = await app.rateLimits.limiter('pool').acquire({ user: 'holder' })
  const socket = send(GET)
  await until(() => queued() === 1)
  socket.destroy()
  await until(() => queued() === 0)
  holder.release()
  t.equal((await app.inject('/')).statusCode, 429)
})

t.test('a handler can take and release a place any number of times, and then answer', async (t) => {
  const app = await build(t, { policies: { pool } })
  app.get('/', async (request) => {
    for (let count = 0; count < 20_000; count++) (await request.checkRateLimit('pool')).release()
    return 'done'
  })
  t.equal((await app.inject('/')).body, 'done')
})
