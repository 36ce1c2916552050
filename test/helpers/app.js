import Fastify from 'fastify'
import rateLimitPlugin from 'fastify-rate-policies'

export const ok = async () => 'ok'
export const perMinute = (max, more) => ({ max, timeWindow: '1 minute', ...more })
export const limited = (rateLimit, more) => ({ config: { rateLimit }, ...more })

/** An app whose log lines, from `warn` up, are in `app.logs`. */
export function bareApp(t, serverOptions) {
  const logs = []
  const logger = { level: 'warn', stream: { write: (line) => logs.push(JSON.parse(line)) } }
  const app = Fastify({ logger, forceCloseConnections: true, ...serverOptions }).decorate('logs', logs)
  t.teardown(() => app.close())
  return app
}

export async function build(t, options, serverOptions) {
  const app = bareApp(t, serverOptions)
  await app.register(rateLimitPlugin, options)
  return app
}

/** Sends the requests one after the other. A number repeats GET /. */
export async function responses(app, requests) {
  const all = []
  for (const request of typeof requests === 'number' ? Array(requests).fill('/') : requests) {
    all.push(await app.inject(typeof request === 'string' ? request : { url: '/', ...request }))
  }
  return all
}

export async function statuses(app, requests) {
  return (await responses(app, requests)).map((response) => response.statusCode)
}

export const as = (user, more) => ({ headers: { 'x-user': user }, ...more })

export async function signIn(request) {
  if (request.headers['x-user']) request.user = { id: request.headers['x-user'] }
}
