import { execFileSync } from 'node:child_process'
import { gzipSync } from 'node:zlib'
import cors from '@fastify/cors'
import swagger from '@fastify/swagger'
import dashboard from 'fastify-rate-policies/dashboard'
import t from 'tap'
import { as, bareApp, build, perMinute, statuses } from '../helpers/app.js'
import { withDashboard } from '../helpers/dashboard.js'

const SHUT_OUT = { policy: 'api', key: { user: 'a' }, max: 0 }
const page = (user) => as(user, { url: '/limits' })

t.test('without authorize it does not start', async (t) => {
  const app = await build(t, perMinute(1))
  await t.rejects(app.register(dashboard, {}).ready(), { code: 'FST_RATE_INVALID_OPTION', message: /authorize/ })
})

t.test('without the plugin it does not start', async (t) => {
  const app = bareApp(t).register(dashboard, { authorize: () => true })
  await t.rejects(app.ready(), { code: 'FST_RATE_INVALID_SETUP' })
})

for (const [answer, status] of [
  [true, 403],
  [' Write ', 200],
  ['admin', 500],
  [{ isAdmin: false }, 500]
]) {
  t.test(`a write gets ${status} when authorize returns ${JSON.stringify(answer)}`, async (t) => {
    const app = await build(t, { policies: { api: perMinute(1) } })
    await app.register(dashboard, { authorize: () => answer })
    t.same(await statuses(app, [{ method: 'POST', url: '/api/override', payload: SHUT_OUT }]), [status])
  })
}

t.test('a stranger gets a 403 from every route', async (t) => {
  const routes = []
  const before = (app) => app.addHook('onRoute', ({ method, url }) => url !== '/' && routes.push({ method, url }))
  const { app } = await withDashboard(t, {}, { before })
  t.ok(routes.length >= 10)
  t.same(new Set(await statuses(app, routes)), new Set([403]))
})

t.test('a reader cannot write', async (t) => {
  const { call } = await withDashboard(t)
  for (const action of ['override', 'restore', 'unblock', 'credit', 'reset']) {
    t.equal((await call(action, SHUT_OUT, { 'x-user': 'reader' })).statusCode, 403, action)
  }
})

for (const [headers, status] of [
  [{ 'sec-fetch-site': 'cross-site' }, 403],
  [{ 'sec-fetch-site': 'same-site' }, 403],
  [{ origin: 'http://other.example' }, 403],
  [{ origin: 'null' }, 403],
  [{ 'content-type': 'text/plain' }, 415],
  [{ host: 'api.example', origin: 'http://api.example' }, 200],
  [{ 'sec-fetch-site': 'same-origin', origin: 'https://proxy.example' }, 200]
]) {
  t.test(`a write with ${JSON.stringify(headers)} gets ${status}`, async (t) => {
    const { call } = await withDashboard(t)
    t.equal((await call('override', SHUT_OUT, headers)).statusCode, status)
  })
}

t.test("the application's CORS does not open it to other sites", async (t) => {
  const { call } = await withDashboard(t, {}, { before: (app) => app.register(cors, { origin: true }) })
  t.notOk(
    (await call('overview', undefined, { origin: 'http://other.example' })).headers['access-control-allow-origin']
  )
})

t.test('the page is not cached or framed, and may load nothing', async (t) => {
  const { app } = await withDashboard(t)
  t.match((await app.inject(page('reader'))).headers, {
    'cache-control': 'no-store',
    'content-security-policy': /^default-src 'none'; script-src 'sha256-[^;]*; .*frame-ancestors 'none'$/
  })
})

t.test('the page is under 60 kB gzipped', async (t) => {
  const { app } = await withDashboard(t)
  t.ok(gzipSync((await app.inject(page('reader'))).rawPayload).length < 60_000)
})

for (const prefix of ['/limits', '/limits/']) {
  t.test(`the prefix ${prefix} answers with and without a slash`, async (t) => {
    const { app } = await withDashboard(t, {}, { prefix })
    t.same(await statuses(app, [page('reader'), as('reader', { url: '/limits/' })]), [200, 200])
  })
}

t.test('its routes stay out of the OpenAPI document', async (t) => {
  const { app } = await withDashboard(t, {}, { before: (app) => app.register(swagger, { openapi: {} }) })
  await app.ready()
  t.same(Object.keys(app.swagger().paths), ['/'])
})

for (const selection of ['global', 'default']) {
  t.test(`${selection} limits a stranger there, but no operator`, async (t) => {
    const { app } = await withDashboard(t, { [selection]: perMinute(1, { partitionBy: 'none' }) })
    t.same(await statuses(app, [page('stranger'), page('stranger')]), [403, 429])
    t.same(await statuses(app, [page('reader'), page('reader')]), [200, 200])
  })
}

t.test('an operator whom a preHandler recognises is not limited', async (t) => {
  const app = await build(t, { global: perMinute(0) })
  app.addHook('preHandler', async (request) => Object.assign(request, { session: { isAdmin: true } }))
  await app.register(dashboard, { authorize: ({ session }) => session.isAdmin })
  t.same(await statuses(app, 1), [200])
})

t.test('guesses at a login in front of it are limited', async (t) => {
  const before = (app) => app.addHook('onRequest', (_request, reply) => reply.code(401).send())
  const { app } = await withDashboard(t, { global: perMinute(1) }, { before })
  t.same(await statuses(app, ['/limits', '/limits']), [401, 429])
})

t.test('an operator is not shed', async (t) => {
  const { app } = await withDashboard(t, { global: { algorithm: 'adaptive', max: 1, queue: { maxWait: 1 } } })
  await app.ready()
  await app.rateLimits.limiter('global').acquire({ user: 'holder' })
  t.same(await statuses(app, [page('stranger'), page('reader')]), [503, 200])
})

t.test('the plugin alone loads none of it', async (t) => {
  const program = `import { Session } from 'node:inspector'
    await import('fastify-rate-policies')
    const session = new Session()
    session.connect()
    session.on('Debugger.scriptParsed', ({ params }) => console.log(params.url))
    session.post('Debugger.enable')`
  const loaded = String(execFileSync(process.execPath, ['--input-type=module', '-e', program], { env: {} }))
  t.match(loaded, 'dist/index.js')
  t.notMatch(loaded, /dashboard|replay/)
})

for (const [role, status] of [
  ['admin', 200],
  ['staff', 403]
]) {
  t.test(`a write by ${role} gets ${status}, whatever authorize said before a preHandler signed them in`, async (t) => {
    const app = await build(t, { global: perMinute(9, { count: 'failed' }), policies: { api: perMinute(1) } })
    app.addHook('preHandler', async (request) => void Object.assign(request, { role }))
    const early = role === 'admin' ? 'read' : 'write'
    const authorize = (request) => ({ admin: 'write', staff: 'read' })[request.role] ?? early
    await app.register(dashboard, { authorize })
    t.same(await statuses(app, [{ method: 'POST', url: '/api/override', payload: SHUT_OUT }]), [status])
  })
}

t.test('a hook that the application adds later cannot make it cacheable', async (t) => {
  const { app, call } = await withDashboard(t)
  app.addHook('onSend', async (_request, reply) => void reply.header('cache-control', 'public, max-age=600'))
  t.equal((await call('overview')).headers['cache-control'], 'no-store')
})

t.test('a change is put down to the address where request.user is false', async (t) => {
  const app = await build(t, { policies: { api: perMinute(1) } })
  await app.decorateRequest('user', false).register(dashboard, { authorize: () => 'write' })
  await app.inject({ method: 'POST', url: '/api/override', payload: SHUT_OUT })
  t.match(app.logs, [{ code: 'FST_RATE_CHANGED', by: '127.0.0.1' }])
})
