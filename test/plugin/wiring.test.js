import rateLimitPlugin, { memoryStore } from 'fastify-rate-policies'
import t from 'tap'
import { as, bareApp, build, limited, ok, perMinute, responses, signIn, statuses } from '../helpers/app.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(t)
const remaining = async (app, requests) =>
  (await responses(app, requests)).map(({ statusCode, headers }) =>
    statusCode === 429 ? 429 : Number(headers['x-ratelimit-remaining'])
  )

const EARLY_ROUTES = {
  'before the plugin': '/before',
  'in a scope before the plugin': '/child',
  'after a register that is not awaited': '/after'
}

function withEarlyRoutes(t, store) {
  const app = bareApp(t)
  app.get('/before', limited(perMinute(1)), ok)
  app.register(async (scope) => scope.get('/child', limited(perMinute(1)), async (request) => request.rateLimit.policy))
  app.register(rateLimitPlugin, { store })
  app.get('/after', limited(perMinute(1)), ok)
  return app.get('/typo', limited('nope'), ok)
}

for (const [where, url] of Object.entries(EARLY_ROUTES)) {
  await test(`a route declared ${where} is limited`, async (t, { store }) => {
    t.same(await statuses(withEarlyRoutes(t, store), [url, url]), [200, 429])
  })
}

await test('an early route that names an unknown policy fails every request', async (t, { store }) => {
  for (const response of await responses(withEarlyRoutes(t, store), ['/typo', '/typo'])) {
    t.has(response.json(), { code: 'FST_RATE_UNKNOWN_NAME' })
  }
})

const head = (url) => ({ method: 'HEAD', url })
const onHosts = (...hosts) => hosts.map((host) => ({ headers: { host } }))

await test('routes that name one policy share its counter', async (t, { store }) => {
  const app = await build(t, { store, policies: { shared: perMinute(3) } })
  app.get('/a', limited('shared'), ok).get('/b', limited('shared'), ok)
  t.same(await statuses(app, ['/a', '/b', '/a', '/b']), [200, 200, 200, 429])
})

await test('routes that are given one inline policy count apart', async (t, { store }) => {
  const app = await build(t, { store })
  const inline = perMinute(1)
  app.get('/a', limited(inline), ok).get('/b', limited(inline), ok)
  t.same(await remaining(app, ['/a', '/a', '/b']), [0, 429, 0])
})

await test('HEAD shares the counter of its GET', async (t, { store }) => {
  const app = (await build(t, { store })).get('/', limited(perMinute(3)), ok)
  t.same(await remaining(app, [head('/'), '/', head('/'), '/']), [2, 1, 0, 429])
})

await test('the methods of one route share a counter', async (t, { store }) => {
  const app = await build(t, { store })
  app.route({ method: ['POST', 'GET'], url: '/', handler: ok, ...limited(perMinute(3)) })
  t.same(await remaining(app, [head('/'), '/', { method: 'POST' }]), [2, 1, 0])
})

await test('the root of a prefix has one counter, with or without its slash', async (t, { store }) => {
  const app = await build(t, { store })
  app.register(async (scope) => scope.get('/', limited(perMinute(3)), ok), { prefix: '/scope' })
  t.same(await remaining(app, ['/scope', '/scope/', head('/scope/'), head('/scope')]), [2, 1, 0, 429])
})

await test('another parameter or query gives no new counter', async (t, { store }) => {
  const app = (await build(t, { store })).get('/code/:id', limited(perMinute(1)), ok)
  t.same(await statuses(app, ['/code/1', '/code/2', '/code/1?x=1']), [200, 429, 429])
})

await test('routes that differ by a constraint count apart', async (t, { store }) => {
  const app = await build(t, { store })
  for (const host of ['a', 'b']) app.get('/', limited(perMinute(1), { constraints: { host } }), ok)
  t.same(await statuses(app, onHosts('a', 'b', 'a')), [200, 200, 429])
})

t.test('an array of hooks that routes share is left as it was', async (t) => {
  const app = await build(t, {})
  const onRequest = [async () => {}]
  for (const url of ['/a', '/b']) app.get(url, limited(perMinute(3), { onRequest }), ok)
  t.same(await remaining(app, ['/a', '/b']), [2, 2])
  t.equal(onRequest.length, 1)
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

async function withEverySelection(t) {
  const names = ['all', 'fallback', 'outer', 'inner', 'own']
  const policies = Object.fromEntries(names.map((name) => [name, perMinute(99)]))
  const app = await build(t, { policies, global: 'all', default: 'fallback', headers: 'ietf' })
  const fromQuery = async (request) => JSON.parse(request.query.pick)
  app.get('/', ok)
  app.get('/off', limited(false), ok)
  app.get('/own', limited(['own', 'all']), ok)
  app.get('/alone', limited({ policy: 'own', global: false }), ok)
  app.get('/empty', limited([]), ok)
  app.get('/pick', limited(fromQuery), ok)
  app.get('/gone', limited('own'), (_request, reply) => void reply.callNotFound())
  app.register(async (outer) => {
    outer.get('/outer', ok).get('/outer/own', limited('own'), ok)
    outer.register(async (child) => child.get('/child', ok))
    outer.register(async (child) => child.useRateLimit('inner').get('/inner', ok))
    outer.register(async (child) => child.useRateLimit(false).get('/free', ok))
    outer.useRateLimit('outer')
  })
  return app
}

const SELECTIONS = {
  'a route that selects nothing gets the global and the default policy': ['/', ['all', 'fallback']],
  'a 404 gets the global and the default policy': ['/missing', ['all', 'fallback']],
  'false turns every policy off': ['/off', []],
  "a route's selection replaces the default, and the global policy applies once": ['/own', ['all', 'own']],
  "callNotFound keeps the route's policies": ['/gone', ['all', 'own']],
  'global: false leaves the global policy out': ['/alone', ['own']],
  'an empty array leaves only the global policy': ['/empty', ['all']],
  'a function can select a policy': ['/pick?pick="own"', ['all', 'own']],
  'a policy that a function selects twice applies once': ['/pick?pick=["own","inner","own"]', ['all', 'own', 'inner']],
  'a function can turn every policy off': ['/pick?pick=false', []],
  "a scope's selection replaces the default": ['/outer', ['all', 'outer']],
  "a route's selection replaces its scope's": ['/outer/own', ['all', 'own']],
  "a scope inherits its parent's selection": ['/child', ['all', 'outer']],
  "a scope's selection replaces its parent's": ['/inner', ['all', 'inner']],
  'a scope can turn every policy off': ['/free', []]
}

t.test('the nearest selection decides which policies apply', async (t) => {
  const app = await withEverySelection(t)
  for (const [behaviour, [url, expected]] of Object.entries(SELECTIONS)) {
    await t.test(behaviour, async (t) => {
      const { headers } = await app.inject(url)
      const applied = [...(headers.ratelimit ?? '').matchAll(/"(\w+)"/g)].map((match) => match[1])
      t.same(applied, expected)
    })
  }
})

for (const [pick, code] of [
  ['null', 'FST_RATE_INVALID_OPTION'],
  ['"constructor"', 'FST_RATE_UNKNOWN_NAME']
]) {
  t.test(`a function that selects ${pick} is a coded error`, async (t) => {
    const app = await withEverySelection(t)
    t.has((await app.inject(`/pick?pick=${pick}`)).json(), { code })
  })
}

for (const hook of ['onRequest', 'preHandler']) {
  await test(`a refusal in ${hook} spends nothing of the other limits`, async (t, { store }) => {
    const app = await build(t, { store, global: perMinute(4) })
    app.get('/', limited(perMinute(2, { hook })), ok).get('/other', ok)
    t.same(await statuses(app, 4), [200, 200, 429, 429])
    t.same(await statuses(app, Array(3).fill('/other')), [200, 200, 429])
  })
}

await test('a cost that does not fit is refused, and a smaller one still passes', async (t, { store }) => {
  const app = await build(t, { store, policies: { ten: perMinute(10) }, global: 'ten' })
  app.get('/', limited({ policy: 'ten', cost: (request) => request.query.cost }), ok)
  t.same(await remaining(app, ['/?cost=8', '/?cost=5', '/?cost=2']), [2, 429, 0])
})

async function withPlan(t, store, max) {
  return (await build(t, { store, policies: { plan: perMinute(max) } })).get('/', limited('plan'), ok)
}

await test('a plan that is raised keeps what was spent', async (t, { store }) => {
  let max = 2
  const app = await withPlan(t, store, async () => max)
  const passed = async () => (await statuses(app, 10)).filter((status) => status === 200).length
  t.equal(await passed(), 2)
  max = 5
  t.equal(await passed(), 3)
})

await test('peek must be given the max of a policy whose max is a function', async (t, { store }) => {
  const app = await withPlan(t, store, async () => 5)
  await statuses(app, 5)
  const limiter = app.rateLimits.limiter('plan')
  await t.rejects(limiter.peek({ ip: '127.0.0.1' }), { message: /pass \{ max \}/ })
  t.has(await limiter.peek({ ip: '127.0.0.1' }, { max: 9 }), { remaining: 4 })
})

const failing = () => Promise.reject(Object.assign(new Error('own'), { code: 'OWN' }))
const FAULTS = {
  'a max function that returns nothing': [{ max: () => undefined }, 'FST_RATE_INVALID_AMOUNT'],
  'a cost of NaN': [{ cost: async () => Number.NaN }, 'FST_RATE_INVALID_AMOUNT'],
  'a negative cost': [{ cost: async () => -1 }, 'FST_RATE_INVALID_AMOUNT'],
  'a fractional cost': [{ cost: async () => 1.5 }, 'FST_RATE_INVALID_AMOUNT'],
  'a skip function that rejects': [{ hook: 'preHandler', skip: failing }, 'OWN'],
  'a max function that rejects': [{ hook: 'preHandler', max: failing }, 'OWN'],
  'a cost function that rejects': [{ hook: 'preHandler', cost: failing }, 'OWN'],
  'a partitionBy function that rejects': [{ hook: 'preHandler', partitionBy: failing }, 'OWN']
}
for (const [fault, [options, code]] of Object.entries(FAULTS)) {
  await test(`${fault} is a 500 that the other limits count`, async (t, { store }) => {
    const app = await build(t, { store, global: perMinute(2) })
    app.get('/faulty', limited(perMinute(5, options)), ok).get('/', ok)
    t.has((await app.inject('/faulty')).json(), { statusCode: 500, code })
    t.same(await statuses(app, 2), [200, 429])
  })
}

t.test('request.rateLimit is null on a route without limits', async (t) => {
  const app = await build(t, { policies: { calls: perMinute(5) } })
  app.get('/', async (request) => ({ lease: request.rateLimit }))
  t.same((await app.inject('/')).json(), { lease: null })
})

/** Makes one request, whose handler calls `use` with its lease. Gives the status, and what each policy has left. */
async function afterUsingLease(t, store, use) {
  const app = await build(t, { store, policies: { calls: perMinute(5), tokens: perMinute(100, { cost: 10 }) } })
  app.addHook('onRequest', signIn)
  app.get('/', limited(['calls', 'tokens']), async (request) => ({ done: await use(request.rateLimit) }))
  const [status] = await statuses(app, [as('a')])
  const left = async (name) => (await app.rateLimits.limiter(name).peek({ user: 'a' })).remaining
  return { status, calls: await left('calls'), tokens: await left('tokens') }
}

await test('refund gives back what every policy charged', async (t, { store }) => {
  t.same(await afterUsingLease(t, store, (lease) => lease.refund()), { status: 200, calls: 5, tokens: 100 })
})

await test('settle changes the cost of the policy that it names', async (t, { store }) => {
  t.same(await afterUsingLease(t, store, (lease) => lease.settle({ tokens: 60 })), {
    status: 200,
    calls: 4,
    tokens: 40
  })
})

await test('settling two policies with one number fails, and leaves their charges', async (t, { store }) => {
  t.same(await afterUsingLease(t, store, (lease) => lease.settle(1)), { status: 500, calls: 4, tokens: 90 })
})

async function withLateDefinition(t) {
  const app = await build(t, { global: 'late' })
  app.get('/', ok).register(async (scope) => scope.rateLimits.define('late', perMinute(1)))
  await app.after()
  return app
}

t.test('a later plugin can define a policy', async (t) => {
  t.same(await statuses(await withLateDefinition(t), 2), [200, 429])
})

t.test('a policy cannot be defined twice', async (t) => {
  const app = await withLateDefinition(t)
  t.throws(() => app.rateLimits.define('late', perMinute(1)), { code: 'FST_RATE_INVALID_SETUP', message: /twice/ })
})

t.test('define fails once the app is ready', async (t) => {
  const app = await (await withLateDefinition(t)).ready()
  t.throws(() => app.rateLimits.define('later', perMinute(1)), { code: 'FST_RATE_INVALID_SETUP' })
})

t.test('useRateLimit fails once the app is ready', async (t) => {
  const app = await (await withLateDefinition(t)).ready()
  t.throws(() => app.useRateLimit('late'), { code: 'FST_RATE_INVALID_SETUP' })
})

const limitedScope = (store) => async (scope) => {
  await scope.register(rateLimitPlugin, { store, global: perMinute(1) })
  scope.get('/', ok)
}

const SECOND_REGISTRATIONS = {
  'in the same scope': [rateLimitPlugin, rateLimitPlugin],
  'in a child scope': [rateLimitPlugin, limitedScope()],
  'in the parent scope': [limitedScope(), rateLimitPlugin]
}
for (const [where, plugins] of Object.entries(SECOND_REGISTRATIONS)) {
  t.test(`a second registration ${where} stops start-up`, async (t) => {
    const app = bareApp(t)
    for (const plugin of plugins) app.register(plugin)
    await t.rejects(app.ready(), { code: 'FST_RATE_INVALID_SETUP' })
  })
}

t.test('registrations in sibling scopes count apart, even on one store', async (t) => {
  const scope = limitedScope(memoryStore())
  const app = bareApp(t).register(scope, { prefix: '/a' }).register(scope, { prefix: '/b' })
  t.same(await statuses(app, ['/a', '/b', '/a']), [200, 200, 429])
})

t.test('two early routes that only constraints tell apart are a coded error', async (t) => {
  const app = bareApp(t).register(rateLimitPlugin)
  for (const host of ['a', 'b']) app.get('/', limited(perMinute(1), { constraints: { host } }), ok)
  const [, second] = await responses(app, onHosts('a', 'b'))
  t.match(second.json(), { code: 'FST_RATE_INVALID_SETUP', message: /Await the plugin/ })
})

const setInlinePolicy = (route) => {
  route.config = { ...route.config, rateLimit: perMinute(3) }
}
for (const order of ['before', 'after']) {
  t.test(`an onRoute hook added ${order} the plugin may set inline policies`, async (t) => {
    const app = bareApp(t)
    if (order === 'before') app.addHook('onRoute', setInlinePolicy)
    await app.register(rateLimitPlugin)
    if (order === 'after') app.addHook('onRoute', setInlinePolicy)
    app.get('/', ok).post('/', limited(perMinute(1)), ok)
    t.same(await remaining(app, [head('/'), '/', head('/'), { method: 'POST' }]), [2, 1, 0, 2])
  })
}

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
