import t from 'tap'
import { as, build, limited, ok, perMinute, responses, signIn, statuses } from '../helpers/app.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(t)
const deny = async (_request, reply) => reply.code(401).send()
const requireUser = async (request, reply) => (request.user ? undefined : deny(request, reply))
const withUsers = async (t, options) => (await build(t, options)).decorateRequest('user', null)

await test('a limit on failures keeps guesses away from a password check in a preHandler', async (t, { store }) => {
  const app = await withUsers(t, { store })
  let checked = 0
  const check = async (_request, reply) => reply.code(401).send(++checked)
  app.get('/', limited(perMinute(3, { count: 'failed', partitionBy: () => 'account' }), { preHandler: check }), ok)
  t.same([await statuses(app, 5), checked], [[401, 401, 401, 429, 429], 3])
})

await test('a refusal replaces the 400 for a broken body', async (t, { store }) => {
  const app = await withUsers(t, { store })
  app.post('/', limited(perMinute(1), { preHandler: signIn }), ok)
  const broken = { method: 'POST', headers: { 'content-type': 'application/json' }, body: '{' }
  t.same(await statuses(app, [broken, broken]), [400, 429])
})

async function withCache(t, store) {
  const cache = async (_request, reply) => reply.headers({ etag: 'a', 'content-encoding': 'gzip' }).send('cached')
  return (await withUsers(t, { store })).get('/', limited(perMinute(1), { preHandler: [signIn, cache] }), ok)
}

await test("a refusal replaces a hook's answer, and its headers", async (t, { store }) => {
  const [, refusal] = await responses(await withCache(t, store), 2)
  t.has(refusal, { statusCode: 429, headers: { etag: undefined, 'content-encoding': undefined, 'retry-after': '60' } })
  t.has(refusal.json(), { code: 'FST_RATE_LIMITED' })
})

await test('a user whom a hook serves pays, from whichever address', async (t, { store }) => {
  const fromTwoPlaces = ['192.0.2.1', '192.0.2.2'].map((remoteAddress) => as('a', { remoteAddress }))
  t.same(await statuses(await withCache(t, store), fromTwoPlaces), [200, 429])
})

await test("Retry-After leaves out a limit that may not be the caller's", async (t, { store }) => {
  const app = await withUsers(t, { store })
  app.get('/', limited([{ max: 1, timeWindow: '1s', partitionBy: 'ip' }, perMinute(1)], { preHandler: signIn }), ok)
  t.has((await responses(app, ['/', as('a')]))[1].headers, { 'retry-after': '1' })
})

/** Its max function throws until there is a user. */
const byNameLength = (options) => perMinute((request) => request.user.id.length, options)

async function withMaxByUser(t, store, preHandler) {
  const app = await withUsers(t, { store, global: perMinute(9, { partitionBy: 'ip' }) })
  return app.get('/', limited(byNameLength(), { preHandler }), ok)
}

await test('a function that needs the user gets another try when there is one', async (t, { store }) => {
  const app = await withMaxByUser(t, store, [signIn, requireUser])
  t.same(await statuses(app, [as('ab'), as('ab'), as('ab')]), [200, 200, 429])
  t.has((await responses(app, [as('c')]))[0].headers, { 'x-ratelimit-limit': '1' })
})

await test("a function that needs the user does not hide a hook's 401", async (t, { store }) => {
  t.same(await statuses(await withMaxByUser(t, store, [signIn, requireUser]), 1), [401])
})

await test('a function that needs the user fails a request that goes on without one', async (t, { store }) => {
  t.same(await statuses(await withMaxByUser(t, store, signIn), 1), [500])
})

for (const [name, guard] of Object.entries({ failed: { count: 'failed' }, beforeAuth: { hook: 'beforeAuth' } })) {
  await test(`a used-up address does not turn a '${name}' login guard off`, async (t, { store }) => {
    const app = await withUsers(t, { store, policies: { guard: perMinute(3, guard) } })
    let checked = 0
    const preHandler = (request, reply) => ++checked && deny(request, reply)
    app.get('/', limited([perMinute(1), 'guard'], { preHandler }), ok)
    await statuses(app, 9)
    t.equal(checked, 3)
  })
}

await test('a hook that sends without returning the reply still stops the rest', async (t, { store }) => {
  const app = await withUsers(t, { store, global: perMinute(1) })
  const forbid = async (_request, reply) => void reply.code(403).send('no')
  app.get('/', { preHandler: [signIn, forbid, async () => t.fail('ran')] }, () => t.fail('ran'))
  t.same(await statuses(app, [as('a'), as('a'), '/', '/']), [403, 429, 403, 429])
  t.same(app.logs, [])
})

await test('a function that needs a user does not lift the other limits', async (t, { store }) => {
  const app = await withUsers(t, { store })
  app.get('/', limited([perMinute(2), byNameLength()], { preHandler: deny }), ok)
  t.same(await statuses(app, 3), [401, 401, 429])
})

await test('a function that needs a user in a later hook does not lift the other limits', async (t, { store }) => {
  const app = await withUsers(t, { store })
  const selection = [perMinute(1), byNameLength({ hook: 'preValidation' })]
  app.get('/', limited(selection, { preHandler: [signIn, requireUser] }), ok)
  t.same(await statuses(app, ['/', '/', as('a')]), [401, 429, 200])
})

await test("callNotFound in a hook does not lift the route's limit", async (t, { store }) => {
  const app = await withUsers(t, { store })
  app.get('/', limited(perMinute(1), { preHandler: async (_request, reply) => reply.callNotFound() }), ok)
  t.same(await statuses(app, 2), [404, 429])
})

await test('in an application without users, Retry-After counts every limit', async (t, { store }) => {
  const app = await build(t, { store, global: [{ max: 1, timeWindow: '1s', partitionBy: 'ip' }, perMinute(1)] })
  app.get('/', { preHandler: async () => {} }, ok)
  t.has((await responses(app, 2))[1].headers, { 'retry-after': '60' })
})
