import rateLimitPlugin from 'fastify-rate-policies'
import { redisStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { as, bareApp, build, ok, perMinute, signIn, statuses } from '../helpers/app.js'
import { onEveryStore, onOurClock, realRedis } from '../helpers/stores.js'

const test = await onEveryStore(t)

const PHASES = ['onRequest', 'preParsing', 'preValidation', 'preHandler']
const PLACES = [{}, ...PHASES.flatMap((phase) => ['before', 'after'].map((order) => ({ phase, order })))]
const ANSWERS = { handler: 200, hook: 202, error: 400, 404: 404 }
const CALLERS = { anonymous: {}, valid: as('ann'), invalid: as('forged') }
const ADDRESS = { ip: '127.0.0.1' }
const USER = { user: 'ann' }

async function authenticate(request, reply) {
  if (request.headers['x-user'] === 'forged') return reply.code(401).send()
  await signIn(request)
}

async function appWith(t, store, { phase, order }, onHandler) {
  const app = bareApp(t)
  if (phase) app.decorateRequest('user', null)
  if (order === 'before') app.addHook(phase, authenticate)
  await app.register(rateLimitPlugin, { store, policies: { api: perMinute(2) }, global: 'api' })
  if (order === 'after') app.addHook(phase, authenticate)
  const handler = async () => onHandler()
  const fail = async () => {
    throw Object.assign(new Error('Bad input'), { statusCode: 400 })
  }
  app.get('/handler', handler)
  // A route's own hooks follow the instance's, so these come just after authentication.
  app.get('/hook', { [phase ?? 'onRequest']: async (_request, reply) => reply.code(202).send() }, handler)
  app.get('/error', { [phase ?? 'onRequest']: fail }, handler)
  return app
}

for (const place of PLACES) {
  const where = place.phase ? `in ${place.phase}, added ${place.order} the plugin` : 'nowhere'
  await test(`authentication ${where}: the right caller pays, once`, async (t, { store, advance }) => {
    let handled = 0
    const app = await appWith(t, store, place, () => ++handled)
    const limiter = app.rateLimits.limiter('api')
    const spentBy = async (key) => 2 - (await limiter.peek(key)).remaining

    for (const [answerer, answer] of Object.entries(ANSWERS)) {
      for (const [caller, credentials] of Object.entries(CALLERS)) {
        await Promise.all([limiter.reset(ADDRESS), limiter.reset(USER)])
        handled = 0
        const request = { url: `/${answerer}`, ...credentials }
        const [first] = await statuses(app, [request])
        await advance()
        const paid = { address: await spentBy(ADDRESS), user: await spentBy(USER) }
        const later = await statuses(app, [request, request])

        const status = place.phase && caller === 'invalid' ? 401 : answer
        const isUser = place.phase && caller === 'valid'
        t.same(
          { statuses: [first, ...later], paid, handled },
          {
            statuses: [status, status, 429],
            paid: isUser ? { address: 0, user: 1 } : { address: 1, user: 0 },
            handled: status === 200 ? 2 : 0
          },
          `${caller} caller, answered by ${answerer}`
        )
      }
    }
  })

  if (!place.phase) continue
  await test(`authentication ${where}: a user passes at an address that 401s used up`, async (t, { store }) => {
    const app = await appWith(t, store, place, ok)
    const from = (user) => as(user, { url: '/handler' })
    t.same(await statuses(app, ['forged', 'forged', 'forged', 'ann'].map(from)), [401, 401, 429, 200])
  })
}

await test('the first user of an app that does not decorate user pays, not her address', async (t, { store }) => {
  const app = await build(t, { store, global: perMinute(1) })
  app.get('/', { preHandler: signIn }, ok)
  t.same(await statuses(app, [as('ann'), as('ann'), '/']), [200, 429, 200])
})

await test('a max function sees the user of a preHandler', async (t, { store }) => {
  const plans = new Map([['ann', 1]])
  const app = await build(t, { store, global: perMinute((request) => plans.get(request.user?.id)) })
  app.get('/', { preHandler: signIn }, ok)
  t.same(await statuses(app, [as('ann'), as('ann')]), [200, 429])
})

await test('requests that make a cost function throw still spend the global limit', async (t, { store }) => {
  const app = await build(t, { store, global: perMinute(2) })
  const cost = (request) => JSON.parse(request.query.ids).length
  app.get('/', { config: { rateLimit: perMinute(100, { cost }) } }, ok)
  t.same(await statuses(app, Array(3).fill('/?ids=[')), [500, 500, 429])
})

t.test('with authentication in a preHandler, a request is one round trip to Redis', async (t) => {
  const client = await onOurClock((await realRedis(t)).client)
  const app = await build(t, { store: redisStore(client, { timeout: '5s' }), global: perMinute(9) })
  app.decorateRequest('user', null).addHook('preHandler', authenticate).get('/', ok)
  await app.ready()
  for (const [caller, credentials] of Object.entries(CALLERS)) {
    const before = client.calls
    await statuses(app, [credentials])
    await client.idle()
    t.equal(client.calls - before, 1, caller)
  }
})
