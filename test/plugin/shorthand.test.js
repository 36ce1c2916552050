import t from 'tap'
import { build, limited, ok, responses, statuses } from '../helpers/app.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(t)
const SHORT = { max: 1, timeWindow: '1 minute' }

async function quotaOf(t, options, rateLimit) {
  const app = (await build(t, options)).get('/', limited(rateLimit), ok)
  const [{ headers }] = await responses(app, 1)
  return { max: headers['x-ratelimit-limit'], seconds: headers['x-ratelimit-reset'] }
}

for (const global of [undefined, true]) {
  await test(`max and timeWindow are one quota for all routes, with global: ${global}`, async (t, { store }) => {
    const app = (await build(t, { store, ...SHORT, global })).get('/a', ok).get('/b', ok)
    t.same(await statuses(app, ['/a', '/b']), [200, 429])
  })
}

await test('with global: false, only routes that ask are limited', async (t, { store }) => {
  const app = (await build(t, { store, ...SHORT, global: false })).get('/', ok).get('/asks', limited({}), ok)
  t.same(await statuses(app, 2), [200, 200])
  t.same(await statuses(app, ['/asks', '/asks']), [200, 429])
})

await test("a route's max replaces the plugin's, and takes its timeWindow", async (t, { store }) => {
  t.same(await quotaOf(t, { store, ...SHORT }, { max: 5 }), { max: '5', seconds: '60' })
})

await test("a route's timeWindow takes the plugin's max", async (t, { store }) => {
  t.same(await quotaOf(t, { store, ...SHORT }, { timeWindow: '10s' }), { max: '1', seconds: '10' })
})

await test('an inline concurrency policy takes no timeWindow', async (t, { store }) => {
  t.same(await quotaOf(t, { store, ...SHORT }, { algorithm: 'concurrency', max: 3 }), { max: '3', seconds: undefined })
})

const MISTAKES = {
  'max beside default': [{ ...SHORT, default: SHORT }, /one or the other/],
  'max without timeWindow': [{ max: 1 }, /timeWindow/],
  'timeWindow and global: true without max': [{ timeWindow: '1m', global: true }, /max/]
}
for (const [name, [options, message]] of Object.entries(MISTAKES)) {
  t.test(`${name} stops start-up`, async (t) => {
    await t.rejects(async () => (await build(t, options)).ready(), { code: 'FST_RATE_INVALID_OPTION', message })
  })
}
