import rateLimitPlugin, { memoryStore } from 'fastify-rate-policies'
import t from 'tap'
import { as, bareApp, build, limited, ok, perMinute, responses, signIn, statuses } from '../helpers/app.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(t)
const remaining = async (app, requests) =>
  (await responses(app, requests)).map(({ statusCode, headers }) =>
    statusCode === 429 ? 429 : Number(headers['x-ratelimit-remaining'])
  )

await test('routes before the plugin, or after a register that is not awaited', async (t, { store }) => {
  const app = bareApp(t)
  app.get('/before', limited(perMinute(1)), ok)
  app.register(async (scope) => scope.get('/child', limited(perMinute(1)), async (request) => request.rateLimit.policy))
  app.register(rateLimitPlugin, { store })
  app.get('/after', limited(perMinute(1)), ok)
  app.get('/typo', limited('nope'), ok)
  for (const url of ['/before', '/child', '/after']) t.same(await statuses(app, [url, url]), [200, 429], url)
  for (const response of await responses(app, ['/typo', '/typo']))
    t.has(response.json(), { code: 'FST_RATE_UNKNOWN_NAME' })
})

await test('who shares counters', async (t, { store }) => {
  const app = await build(t, { store, policies: { shared: perMinute(3) } })
  const inline = perMinute(3)
  const hooks = [async () => {}]
  app.get('/a', limited('shared'), ok).get('/b', limited('shared'), ok)
  app.get('/c', limited(inline, { onRequest: hooks }), ok).get('/d', limited(inline, { onRequest: hooks }), ok)
  app.get('/code/:id', limited(perMinute(1)), ok)
  app.route({ method: ['POST', 'GET'], url: '/both', handler: ok, ...limited(inline) })
  app.register(async (scope) => scope.get('/', limited(inline), ok), { prefix: '/scope' })
  app.get('/host', limited(perMinute(1), { constraints: { host: 'a' } }), ok)
  app.get('/host', limited(perMinute(1), { constraints: { host: 'b' } }), ok)
  const head = (url) => ({ method: 'HEAD', url })
  t.same(await statuses(app, ['/a', '/b', '/a', '/b']), [200, 200, 200, 429])
  t.same(await remaining(app, [head('/c'), '/c', head('/c'), '/c', '/d']), [2, 1, 0, 429, 2])
  t.same(await remaining(app, [head('/both'), '/both', { method: 'POST', url: '/both' }]), [2, 1, 0])
  t.same(await remaining(app, ['/scope', '/scope/', head('/scope/'), head('/scope')]), [2, 1, 0, 429])
  t.same(await statuses(app, ['/code/1', '/code/2', '/code/1?x=1']), [200, 429, 429])
  t.same(
    await statuses(
      app,
      ['a', 'b', 'a'].map((host) => ({ url: '/host', headers: { host } }))
    ),
    [200, 200, 429]
  )
  t.equal(hooks.length, 1)
})

await test('an inline policy has the same counters in every process', async (t, { store }) => {
  const answers = []
  for (const isAwaited of [true, false]) {
    const app = bareApp(t)
    const registered = app.register(rateLimitPlugin, { store, global: perMinute(3) })
    if (isAwaited) await registered
    app.get('/', limited(perMinute(1)), ok)
    answers.push(...(await remaining(app, ['/', '/missing'])))
  }
  t.same(answers, [0, 1, 429, 0])
})

t.test('global, default, scopes, false and 404s', async (t) => {
  const policies = Object.fromEntries(['all', 'fallback', 'outer', 'inner', 'own'].map((name) => [name, perMinute(99)]))
  const app = await build(t, { policies, global: 'all', default: 'fallback', headers: 'ietf' })
  app
    .get('/', ok)
    .get('/off', limited(false), ok)
    .get('/own', limited(['own', 'all']), ok)
  app.get('/alone', limited({ policy: 'own', global: false }), ok).get('/empty', limited([]), ok)
  app.get(
    '/pick',
    limited(async (request) => JSON.parse(request.query.pick)),
    ok
  )
  app.get('/gone', limited('own'), (_request, reply) => void reply.callNotFound())
  app.register(async (outer) => {
    outer.get('/outer', ok).get('/outer/own', limited('own'), ok)
    outer.register(async (child) => child.get('/child', ok))
    outer.register(async (child) => child.useRateLimit('inner').get('/inner', ok))
    outer.register(async (child) => child.useRateLimit(false).get('/free', ok))
    outer.useRateLimit('outer')
  })
  const expected = {
    '/': 'all fallback',
    '/missing': 'all fallback',
    '/off': '',
    '/own': 'all own',
    '/gone': 'all own',
    '/alone': 'own',
    '/empty': 'all',
    '/pick?pick="own"': 'all own',
    '/pick?pick=["own","inner","own"]': 'all own inner',
    '/pick?pick=false': '',
    '/outer': 'all outer',
    '/outer/own': 'all own',
    '/child': 'all outer',
    '/inner': 'all inner',
    '/free': ''
  }
  for (const [url, names] of Object.entries(expected)) {
    const { headers } = await app.inject(url)
    t.equal([...(headers.ratelimit ?? '').matchAll(/"(\w+)"/g)].map((match) => match[1]).join(' '), names, url)
  }
  t.has((await app.inject('/pick?pick=null')).json(), { code: 'FST_RATE_INVALID_OPTION' })
  t.has((await app.inject('/pick?pick="constructor"')).json(), { code: 'FST_RATE_UNKNOWN_NAME' })
})

await test('several limits are all or nothing, across hooks too', async (t, { store }) => {
  const app = await build(t, { store, global: perMinute(10) })
  app
    .get('/', limited(perMinute(2)), ok)
    .get('/late', limited(perMinute(1, { hook: 'preHandler' })), ok)
    .get('/other', ok)
  t.same(await statuses(app, ['/', '/', '/', '/', '/late', '/late', '/late']), [200, 200, 429, 429, 200, 429, 429])
  t.same(await statuses(app, Array(8).fill('/other')), [...Array(7).fill(200), 429])
})

await test('costs, and a plan that is raised', async (t, { store }) => {
  let max = 2
  const app = await build(t, {
    store,
    policies: { ten: perMinute(10), plan: perMinute(async () => max) },
    global: 'ten'
  })
  app.get('/', limited({ policy: 'ten', cost: (request) => request.query.cost }), ok)
  app.get('/plan', limited({ policy: 'plan', global: false }), ok)
  t.same(await remaining(app, ['/?cost=8', '/?cost=5', '/?cost=2']), [2, 429, 0])
  const passed = async () => (await statuses(app, Array(10).fill('/plan'))).filter((status) => status === 200).length
  t.equal(await passed(), 2)
  max = 5
  t.equal(await passed(), 3)
  await t.rejects(app.rateLimits.limiter('plan').peek({ ip: '127.0.0.1' }), { message: /pass \{ max \}/ })
  t.has(await app.rateLimits.limiter('plan').peek({ ip: '127.0.0.1' }, { max: 9 }), { remaining: 4 })
})

await test('a policy whose function fails spends nothing, but the others count', async (t, { store }) => {
  const app = await build(t, { store, global: perMinute(9) })
  const faults = {
    FST_RATE_INVALID_AMOUNT: [
      { max: () => undefined },
      ...[Number.NaN, -1, 1.5].map((cost) => ({ cost: async () => cost }))
    ],
    OWN: ['skip', 'max', 'cost', 'partitionBy'].map((option) => ({
      hook: 'preHandler',
      [option]: () => Promise.reject(Object.assign(new Error('own'), { code: 'OWN' }))
    }))
  }
  const cases = Object.entries(faults).flatMap(([code, list]) => list.map((options) => [code, options]))
  for (const [index, [, options]] of cases.entries()) app.get(`/${index}`, limited(perMinute(5, options)), ok)
  app.get('/', ok)
  for (const [index, [code]] of cases.entries())
    t.has((await app.inject(`/${index}`)).json(), { statusCode: 500, code })
  t.same(await statuses(app, 2), [200, 429])
})

await test('request.rateLimit refunds and settles', async (t, { store }) => {
  const app = await build(t, { store, policies: { calls: perMinute(5), tokens: perMinute(100, { cost: 10 }) } })
  app.addHook('onRequest', signIn)
  app.get('/none', async (request) => ({ lease: request.rateLimit }))
  app.get('/refund', limited(['calls', 'tokens']), async (request) => ({ done: await request.rateLimit.refund() }))
  app.post('/', limited(['calls', 'tokens']), async (request) => ({
    done: await request.rateLimit.settle(request.body.cost)
  }))
  const settle = (cost) => as('a', { method: 'POST', body: { cost } })
  t.same((await app.inject('/none')).json(), { lease: null })
  t.same(await statuses(app, [as('a', { url: '/refund' }), settle({ tokens: 60 }), settle(1)]), [200, 200, 500])
  const left = async (name) => (await app.rateLimits.limiter(name).peek({ user: 'a' })).remaining
  t.same([await left('calls'), await left('tokens')], [3, 30])
})

t.test('define works from any plugin, once, before ready', async (t) => {
  const app = await build(t, { global: 'late' })
  app.get('/', ok).register(async (scope) => scope.rateLimits.define('late', perMinute(1)))
  await app.after()
  t.throws(() => app.rateLimits.define('late', perMinute(1)), { code: 'FST_RATE_INVALID_SETUP', message: /twice/ })
  t.same(await statuses(app, 2), [200, 429])
  t.throws(() => app.rateLimits.define('later', perMinute(1)), { code: 'FST_RATE_INVALID_SETUP' })
  t.throws(() => app.useRateLimit('late'), { code: 'FST_RATE_INVALID_SETUP' })
})

t.test('a second registration over the same routes fails; siblings are independent', async (t) => {
  const store = memoryStore()
  const register = async (scope) => {
    await scope.register(rateLimitPlugin, { store, global: perMinute(1) })
    scope.get('/', ok)
  }
  for (const order of [
    [rateLimitPlugin, rateLimitPlugin],
    [rateLimitPlugin, register],
    [register, rateLimitPlugin]
  ]) {
    const app = bareApp(t)
    for (const plugin of order) app.register(plugin)
    await t.rejects(app.ready(), { code: 'FST_RATE_INVALID_SETUP' })
  }
  const app = bareApp(t).register(register, { prefix: '/a' }).register(register, { prefix: '/b' })
  t.same(await statuses(app, ['/a', '/b', '/a']), [200, 200, 429])
})

t.test('two early routes that only constraints tell apart are a coded error', async (t) => {
  const app = bareApp(t).register(rateLimitPlugin)
  for (const host of ['a', 'b']) app.get('/', limited(perMinute(1), { constraints: { host } }), ok)
  const [, second] = await responses(
    app,
    ['a', 'b'].map((host) => ({ headers: { host } }))
  )
  t.match(second.json(), { code: 'FST_RATE_INVALID_SETUP', message: /Await the plugin/ })
})

t.test('an onRoute hook may set inline policies, whichever comes first', async (t) => {
  for (const isHookFirst of [true, false]) {
    const app = bareApp(t)
    const addHook = () =>
      app.addHook('onRoute', (route) => {
        route.config = { ...route.config, rateLimit: perMinute(3) }
      })
    if (isHookFirst) addHook()
    await app.register(rateLimitPlugin)
    if (!isHookFirst) addHook()
    app.get('/', ok).post('/', limited(perMinute(1)), ok)
    t.same(await remaining(app, [{ method: 'HEAD' }, '/', { method: 'HEAD' }, { method: 'POST' }]), [2, 1, 0, 2])
  }
})

t.test("a route outside the plugin's scope that asks for a limit is a coded error", async (t) => {
  const app = bareApp(t).register(async (scope) => scope.register(rateLimitPlugin))
  app.get('/', limited(perMinute(1)), ok).get('/plain', ok)
  t.match((await app.inject('/')).json(), { code: 'FST_RATE_INVALID_SETUP', message: /outside the plugin's scope/ })
  t.same(await statuses(app, ['/plain', '/missing']), [200, 404])
})

t.test('settle passes over shadow and skipped policies', async (t) => {
  const policies = { rows: perMinute(9), skipped: perMinute(9, { skip: () => true }) }
  const app = await build(t, { policies, global: perMinute(1, { shadow: true }) })
  app.get('/', limited(['rows', 'skipped']), async ({ rateLimit }) => ({
    a: rateLimit.settle({ skipped: 1 }),
    b: rateLimit.settle(4)
  }))
  t.same(await remaining(app, 2), [8, 4])
})
