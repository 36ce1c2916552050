import { parseList } from 'structured-headers'
import t from 'tap'
import { build, limited, ok, perMinute, responses, statuses } from '../helpers/app.js'
import { onEveryStore, turn } from '../helpers/stores.js'

const test = await onEveryStore(t)
const second = async (app) => (await responses(app, 2))[1]

/** Spends a limit of 50 seconds and one of a minute, and then lets 45.5 seconds pass. */
async function withTwoSpentLimits(t, { store, advance }) {
  const app = await build(t, { store, global: { max: 1, timeWindow: '50s' } })
  app.get('/', limited(perMinute(1)), ok).get('/never', limited(perMinute(0)), ok)
  await app.inject('/')
  await advance(45_500)
  return app
}

await test('a refusal describes the limit with the longest wait', async (t, kit) => {
  const { headers, body } = await (await withTwoSpentLimits(t, kit)).inject('/')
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
})

await test('a caller passes after Retry-After, and not a second sooner', async (t, kit) => {
  const app = await withTwoSpentLimits(t, kit)
  const { headers } = await app.inject('/')
  await kit.advance((headers['retry-after'] - 1) * 1000)
  t.same(await statuses(app, 1), [429])
  await kit.advance(1000)
  t.same(await statuses(app, 1), [200])
})

await test('Retry-After is absent where no wait helps', async (t, kit) => {
  const app = await withTwoSpentLimits(t, kit)
  t.has(await app.inject('/never'), { statusCode: 429, headers: { 'retry-after': undefined } })
})

async function withIetfFields(t, store) {
  const policies = {
    baseline: perMinute(200),
    reports: { algorithm: 'concurrency', max: 10 },
    'naïve "%\r\n': { algorithm: 'token-bucket', max: 2, refill: 1, timeWindow: 500, cost: 2 },
    month: { max: 5, timeWindow: { calendar: 'month' } },
    hidden: perMinute(0, { shadow: true })
  }
  return (await build(t, { store, policies, headers: 'ietf' })).get('/', limited(Object.keys(policies)), ok)
}

await test('the IETF fields list every enforced policy, with its name escaped', async (t, { store }) => {
  const { headers } = await (await withIetfFields(t, store)).inject('/')
  const odd = '"na%C3%AFve \\"%25%0D%0A"'
  t.equal(
    headers['ratelimit-policy'],
    `"baseline";q=200;w=60, "reports";q=10;qu="concurrent-requests", ${odd};q=2;w=1, "month";q=5;w=2678400`
  )
  t.match(headers.ratelimit, `"baseline";r=199;t=60, "reports";r=9, ${odd};r=0;t=1, "month";r=4;t=`)
  t.notOk(headers['x-ratelimit-limit'])
})

await test('the IETF fields of a refusal give a time only for the policy that refused', async (t, { store }) => {
  const { headers } = await second(await withIetfFields(t, store))
  t.equal(headers['retry-after'], '1')
  const seconds = parseList(headers.ratelimit).map(([, fields]) => fields.get('t'))
  t.same(seconds, [undefined, undefined, 1, undefined])
})

t.test('a shadow policy only reports', async (t) => {
  const app = await build(t, { global: perMinute(1, { shadow: true }) })
  t.has(await second(app.get('/', ok)), { statusCode: 200, headers: { 'x-ratelimit-limit': undefined } })
  t.has(app.rateLimits.stats().global, { shadowRefused: 1, refused: 0 })
})

/** The refusal of an app that has an error handler, and a response schema that no refusal fits. */
async function refusalWith(t, options) {
  const app = await build(t, { global: perMinute(1), ...options })
  app.setErrorHandler((error, _request, reply) => reply.code(500).send(`${error.code} ${error.statusCode}`))
  const strict = { type: 'object', properties: { own: { type: 'string' } }, required: ['own'] }
  return second(app.get('/', { schema: { response: { '4xx': strict } } }, ok))
}

t.test('the error handler and response schemas have no say in a refusal', async (t) => {
  t.has((await refusalWith(t, {})).json(), { statusCode: 429 })
})

t.test('a refusal with its own status and no quota headers keeps Retry-After', async (t) => {
  t.has(await refusalWith(t, { headers: false, statusCode: 503 }), {
    statusCode: 503,
    headers: { 'retry-after': '60', 'x-ratelimit-limit': undefined }
  })
})

t.test("rejectWith: 'error' hands the refusal to the error handler", async (t) => {
  t.has(await refusalWith(t, { rejectWith: 'error' }), { statusCode: 500, body: 'FST_RATE_LIMITED 429' })
})

t.test("rejectWith: 'problem' sends problem details", async (t) => {
  const problem = await refusalWith(t, { rejectWith: 'problem' })
  t.match(problem.headers['content-type'], 'application/problem+json')
  t.match(problem.json(), { type: /#quota-exceeded$/, status: 429, 'violated-policies': ['global'] })
})

const ON_REJECTED = {
  'can send its own body': [
    (_request, reply, lease) => reply.send(`${reply.statusCode} ${lease.policy}`),
    429,
    /^429 GET \/$/
  ],
  'can send without returning the reply': [async (_request, reply) => void reply.code(418).send('late'), 418, /^late$/],
  'gets the usual body if it only sets a header': [
    (_request, reply) => reply.header('x-a', '1'),
    429,
    /Rate limit exceeded/
  ],
  'can change the status of the usual body': [async (_request, reply) => reply.code(403), 403, /"statusCode":403/],
  'gives a logged 500 if it rejects': [
    () => Promise.reject(Object.assign(new Error('own'), { statusCode: 500 })),
    500,
    /own/
  ]
}
for (const [behaviour, [onRejected, statusCode, body]] of Object.entries(ON_REJECTED)) {
  t.test(`a policy's onRejected ${behaviour}`, async (t) => {
    const app = await build(t, { onRejected: () => t.fail("the policy's own wins") })
    let handled = 0
    app.addHook('onSend', async () => void (await turn()))
    app.get('/', limited(perMinute(1, { onRejected })), async () => ++handled)
    t.match(await second(app), { statusCode, body })
    t.equal(handled, 1)
    t.equal(app.logs.length, statusCode === 500 ? 1 : 0)
  })
}
