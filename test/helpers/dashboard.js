import dashboard from 'fastify-rate-policies/dashboard'
import { build, ok, perMinute, signIn } from './app.js'

const ROLES = { writer: 'write', reader: 'read' }

/** An app whose operators are the users `writer` and `reader`. `before` adds to it ahead of the page. */
export async function withDashboard(t, options, { prefix = '/limits', before, server } = {}) {
  const app = await build(t, { policies: { api: perMinute(2) }, ...options }, server)
  app.decorateRequest('user', null).addHook('onRequest', signIn)
  await before?.(app)
  await app.register(dashboard, { prefix, authorize: async ({ user }) => ROLES[user?.id] })
  app.get('/', { config: { rateLimit: Object.keys(options?.policies ?? { api: true }) } }, ok)
  const call = (path, payload, headers) =>
    app.inject({
      method: payload === undefined ? 'GET' : 'POST',
      url: `${prefix}/api/${path}`,
      payload,
      headers: { 'x-user': 'writer', ...headers }
    })
  return { app, call, read: async (...args) => (await call(...args)).json() }
}
