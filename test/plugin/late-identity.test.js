import t from 'tap'
import { as, build, limited, ok, perMinute, responses, signIn, statuses } from '../helpers/app.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(t)
const withUsers = async (t, options) => (await build(t, options)).decorateRequest('user', null)

await test('a limit on failures keeps guesses away from a password check in a preHandler', async (t, { store }) => {
  const app = await withUsers(t, { store })
  let checked = 0
  const check = async (_request, reply) => reply.code(401).send(++checked)
  app.get('/', limited(perMinute(3, { count: 'failed', partitionBy: () => 'account' }), { preHandler: check }), ok)
  t.same([await statuses(app, 5), checked], [[401, 401, 401, 429, 429], 3])
})

await test('a refusal replaces any earlier answer, and its headers', async (t, { store }) => {
  const app = await withUsers(t, { store })
  const cache = async (_request, reply) => reply.headers({ etag: 'a', 'content-encoding': 'gzip' }).send('cached')
  app.post('/', limited(perMinute(1), { preHandler: signIn }), ok)
  app.get('/', limited(perMinute(1), { preHandler: [signIn, cache] }), ok)
  const broken = { method: 'POST', headers: { 'content-type': 'application/json' }, body: '{' }
  t.same(await statuses(app, [broken, broken]), [400, 429])
  const [, refusal] = await responses(app, 2)
  t.has(refusal, { statusCode: 429, headers: { etag: undefined, 'content-encoding': undefined, 'retry-after': '60' } })
  t.has(refusal.json(), { code: 'FST_RATE_LIMITED' })
  const fromTwoPlaces = ['192.0.2.1', '192.0.2.2'].map((remoteAddress) => as('a', { remoteAddress }))
  t.same(await statuses(app, fromTwoPlaces), [200, 429], 'a user who is served by a hook pays too')
})

await test("Retry-After leaves out a limit that may not be the caller's", async (t, { store }) => {
  const app = await withUsers(t, { store })
  app.get('/', limited([{ max: 1, timeWindow: '1s', partitionBy: 'ip' }, perMinute(1)], { preHandler: signIn }), ok)
  t.has((await responses(app, ['/', as('a')]))[1].headers, { 'retry-after': '1' })
})

await test('a function that needs the user gets another try when there is one', async (t, { store }) => {
  const app = await withUsers(t, { store, global: perMinute(9, { partitionBy: 'ip' }) })
  const require = async (request, reply) => (request.user ? undefined : reply.code(401).send())
  const byName = perMinute((request) => request.user.id.length)
  app.get('/', limited(byName, { preHandler: [signIn, require] }), ok)
  app.get('/open', limited(byName, { preHandler: signIn }), ok)
  t.same(await statuses(app, [as('ab'), as('ab'), as('ab'), '/', '/open']), [200, 200, 429, 401, 500])
  t.has((await app.inject(as('c', { url: '/' }))).headers, { 'x-ratelimit-limit': '1' })
})

const deny = async (_request, reply) => reply.code(401).send()

await test('a used-up address does not turn the login guard off', async (t, { store }) => {
  for (const guard of [{ count: 'failed' }, { hook: 'beforeAuth' }]) {
    const app = await withUsers(t, { store, policies: { [Object.keys(guard)]: perMinute(3, guard) } })
    let checked = 0
    const preHandler = (request, reply) => ++checked && deny(request, reply)
    app.get('/', limited([perMinute(1), ...Object.keys(guard)], { preHandler }), ok)
    await statuses(app, 9)
    t.equal(checked, 3)
  }
})

await test('a hook that sends without returning the reply still stops the rest', async (t, { store }) => {
  const app = await withUsers(t, { store, global: perMinute(1) })
  const forbid = async (_request, reply) => void reply.code(403).send('no')
  app.get('/', { preHandler: [signIn, forbid, async () => t.fail('ran')] }, () => t.fail('ran'))
  t.same(await statuses(app, [as('a'), as('a'), '/', '/']), [403, 429, 403, 429])
  t.same(app.logs, [])
})

await test('neither a function that needs a user nor callNotFound lifts the other limits', async (t, { store }) => {
  const app = await withUsers(t, { store })
  const byName = (hook) => perMinute((request) => request.user.id.length, { hook })
  app.get('/', limited([perMinute(2), byName()], { preHandler: deny }), ok)
  app.get('/gone', limited(perMinute(1), { preHandler: async (_request, reply) => reply.callNotFound() }), ok)
  const require = (request, reply) => (request.user ? signIn(request) : deny(request, reply))
  app.get('/later', limited([perMinute(1), byName('preValidation')], { preHandler: [signIn, require] }), ok)
  t.same(await statuses(app, ['/', '/', '/', '/gone', '/gone']), [401, 401, 429, 404, 429])
  t.same(await statuses(app, ['/later', '/later', as('a', { url: '/later' })]), [401, 429, 200])
})

await test('in an application without users, Retry-After counts every limit', async (t, { store }) => {
  const app = await build(t, { store, global: [{ max: 1, timeWindow: '1s', partitionBy: 'ip' }, perMinute(1)] })
  app.get('/', { preHandler: async () => {} }, ok)
  t.has((await responses(app, 2))[1].headers, { 'retry-after': '60' })
})
