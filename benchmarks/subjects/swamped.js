// A service with a bottleneck, under each kind of protection. The peers have the settings that served them best.
import underPressure from '@fastify/under-pressure'
import Fastify from 'fastify'
import rateLimitPlugin from 'fastify-rate-policies'
import { connectionPool } from '../../test/helpers/simulation.js'

const shed = (reply) => void reply.code(503).send('Busy')

const protections = {
  none() {},

  ours: (app) =>
    app.register(rateLimitPlugin, {
      identify: (request) => request.headers['x-tenant'],
      global: { algorithm: 'adaptive', weight: (request) => (request.headers['x-tenant'] === 'large-0' ? 3 : 1) }
    }),

  '@fastify/under-pressure': (app) =>
    app.register(underPressure, {
      maxEventLoopDelay: 30,
      maxEventLoopUtilization: 0.95,
      eventLoopUtilizationMode: 'interval',
      sampleInterval: 20,
      pressureHandler: (_request, reply) => shed(reply)
    }),

  async 'toobusy-js'(app) {
    const { default: toobusy } = await import('toobusy-js')
    toobusy.maxLag(10)
    toobusy.interval(16)
    app.addHook('onRequest', (_request, reply, done) => (toobusy() ? shed(reply) : done()))
  },

  // Half as much again as the pool keeps it busy, with a short queue.
  'fixed cap'(app, { pool = 10 }) {
    let active = 0
    app.addHook('onRequest', (_request, reply, done) => {
      if (active >= 1.5 * pool) return shed(reply)
      active++
      reply.isCounted = true
      done()
    })
    app.addHook('onSend', (_request, reply, _payload, done) => {
      if (reply.isCounted) active--
      done()
    })
  }
}

function burn(ms) {
  const end = performance.now() + ms
  while (performance.now() < end);
}

/** A request's path says how many milliseconds it needs of the database, of an upstream or of the CPU. */
export default async function create({ protection, pool }) {
  const app = Fastify({ keepAliveTimeout: 120_000 })
  await protections[protection](app, { pool })
  const query = connectionPool(pool ?? Infinity, (ms, callback) => setTimeout(callback, ms))
  app.get(
    '/wait/:ms',
    ({ params }) =>
      new Promise((resolve) =>
        query(
          () => Number(params.ms),
          () => resolve('ok')
        )
      )
  )
  app.get('/burn/:ms', ({ params }, reply) => {
    burn(Number(params.ms))
    reply.send('ok')
  })
  app.get('/wait-then-burn/:ms', async ({ params }) => {
    await new Promise((resolve) => setTimeout(resolve, 5))
    burn(Number(params.ms))
    return 'ok'
  })
  app.get('/stream', (_request, reply) => void reply.raw.writeHead(200).flushHeaders())
  app.post('/upload', async () => 'ok')
  await app.listen({ host: '127.0.0.1', port: 0, backlog: 4096 })
  return () => app.server.address().port
}
