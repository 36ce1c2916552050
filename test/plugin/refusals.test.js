import { parseList } from 'structured-headers'
import t from 'tap'
import { build, limited, ok, perMinute, responses, statuses } from '../helpers/app.js'
import { onEveryStore, turn } from '../helpers/stores.js'

const test = await onEveryStore(t)
const second = async (app) => (await responses(app, 2))[1]

await test('Retry-After is the longest true wait, and absent where none helps', async (t, { store, advance }) => {
  const app = await build(t, { store, global: { max: 1, timeWindow: '50s' } })
  app.get('/', limited(perMinute(1)), ok).get('/never', limited(perMinute(0)), ok)
  await app.inject('/')
  await advance(45_500)
  const { headers, body } = await app.inject('/')
  t.has(headers, {
    'retry-after': '15',
    'x-ratelimit-limit': '1',
    'x-ratelimit-remaining': '0',
    'x-ratelimit-reset': '15'
  })
  t.same(JSON.parse(body), {
    statusCode: 429,
    code: 'FST_RATE_LIMITED',
    error: 'Too Many Requests',
    message: 'Rate limit exceeded, retry in 15 seconds',
    policy: 'GET /'
  })
  t.has(await app.inject('/never'), { statusCode: 429, headers: { 'retry-after': undefined } })
  await advance(14_000)
  t.same(await statuses(app, 1), [429])
  await advance(1000)
  t.same(await statuses(app, 1), [200])
})

await test('IETF fields', async (t, { store }) => {
  const policies = {
    baseline: perMinute(200),
    reports: { algorithm: 'concurrency', max: 10 },
    'naïve "%\r\n': { algorithm: 'token-bucket', max: 2, refill: 1, timeWindow: 500, cost: 2 },
    month: { max: 5, timeWindow: { calendar: 'month' } },
    hidden: perMinute(0, { shadow: true })
  }
  const app = await build(t, { store, policies, headers: 'ietf' })
  app.get('/', limited(Object.keys(policies)), ok)
  const [{ headers }, refused] = await responses(app, 2)
  const odd = '"na%C3%AFve \\"%25%0D%0A"'
  t.equal(
    headers['ratelimit-policy'],
    `"baseline";q=200;w=60, "reports";q=10;qu="concurrent-requests", ${odd};q=2;w=1, "month";q=5;w=2678400`
  )
  t.match(headers.ratelimit, `"baseline";r=199;t=60, "reports";r=9, ${odd};r=0;t=1, "month";r=4;t=`)
  t.notOk(headers['x-ratelimit-limit'])
  t.equal(refused.headers['retry-after'], '1')
  t.same(
    parseList(refused.headers.ratelimit).map(([, fields]) => fields.get('t')),
    [undefined, undefined, 1, undefined]
  )
})

t.test('a shadow policy only reports', async (t) => {
  const app = await build(t, { global: perMinute(1, { shadow: true }) })
  t.has(await second(app.get('/', ok)), { statusCode: 200, headers: { 'x-ratelimit-limit': undefined } })
  t.has(app.rateLimits.stats().global, { shadowRefused: 1, refused: 0 })
})

t.test('the error handler and response schemas have no say, unless asked', async (t) => {
  const refusal = async (options) => {
    const app = await build(t, { global: perMinute(1), ...options })
    app.setErrorHandler((error, _request, reply) => reply.code(500).send(`${error.code} ${error.statusCode}`))
    const strict = { type: 'object', properties: { own: { type: 'string' } }, required: ['own'] }
    return second(app.get('/', { schema: { response: { '4xx': strict } } }, ok))
  }
  t.has((await refusal({})).json(), { statusCode: 429 })
  t.has(await refusal({ headers: false, statusCode: 503 }), {
    statusCode: 503,
    headers: { 'retry-after': '60', 'x-ratelimit-limit': undefined }
  })
  t.has(await refusal({ rejectWith: 'error' }), { statusCode: 500, body: 'FST_RATE_LIMITED 429' })
  const problem = await refusal({ rejectWith: 'problem' })
  t.match(problem.headers['content-type'], 'application/problem+json')
  t.match(problem.json(), { type: /#quota-exceeded$/, status: 429, 'violated-policies': ['global'] })
})

t.test('onRejected', async (t) => {
  const cases = [
    [(_request, reply, lease) => reply.send(`${reply.statusCode} ${lease.policy}`), 429, /^429 GET \/$/],
    [async (_request, reply) => void reply.code(418).send('late'), 418, /^late$/],
    [(_request, reply) => reply.header('x-a', '1'), 429, /Rate limit exceeded/],
    [async (_request, reply) => reply.code(403), 403, /"statusCode":403/],
    [() => Promise.reject(Object.assign(new Error('own'), { statusCode: 500 })), 500, /own/]
  ]
  for (const [onRejected, statusCode, body] of cases) {
    const app = await build(t, { onRejected: () => t.fail("the policy's own wins") })
    let handled = 0
    app.addHook('onSend', async () => void (await turn()))
    app.get('/', limited(perMinute(1, { onRejected })), async () => ++handled)
    t.match(await second(app), { statusCode, body })
    t.equal(handled, 1)
    t.equal(app.logs.length, statusCode === 500 ? 1 : 0)
  }
})
