import t from 'tap'
import { build, limited, ok, perMinute, responses, statuses } from '../helpers/app.js'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(t)

const quotaOf = ({ headers }) =>
  Object.fromEntries(Object.entries(headers).filter(([name]) => /ratelimit|retry/.test(name)))

async function quotas(t, options, count = 1) {
  const app = (await build(t, options)).get('/', ok)
  return (await responses(app, count)).map(quotaOf)
}

await test("headers: 'ratelimit' sends the three without x-", async (t, { store }) => {
  const three = { 'ratelimit-limit': '1', 'ratelimit-remaining': '0', 'ratelimit-reset': '60' }
  t.same(await quotas(t, { store, headers: 'ratelimit', global: perMinute(1) }, 2), [
    three,
    { ...three, 'retry-after': '60' }
  ])
})

await test('a policy with headers: false shows in no style', async (t, { store }) => {
  const policies = { hidden: perMinute(5, { headers: false }), plan: perMinute(800) }
  const [quota] = await quotas(t, { store, headers: 'both', policies, global: ['hidden', 'plan'] })
  t.has(quota, { 'x-ratelimit-limit': '800', 'ratelimit-policy': '"plan";q=800;w=60' })
})

await test('a policy with headers: false refuses with Retry-After alone', async (t, { store }) => {
  t.same(await quotas(t, { store, global: perMinute(1, { headers: false }) }, 2), [{}, { 'retry-after': '60' }])
})

const SAFEGUARDS = {
  'a guard': perMinute(2, { count: 'unauthenticated' }),
  'a concurrency limit': { algorithm: 'concurrency', max: 2 }
}
for (const [name, safeguard] of Object.entries(SAFEGUARDS)) {
  await test(`beside ${name}, the headers show the customer's quota`, async (t, { store }) => {
    const [quota] = await quotas(t, { store, global: [safeguard, { max: 800, timeWindow: '1s' }] })
    t.equal(quota['x-ratelimit-limit'], '800')
  })

  await test(`${name} shows where nothing else applies`, async (t, { store }) => {
    const [quota] = await quotas(t, { store, global: safeguard })
    t.equal(quota['x-ratelimit-limit'], '2')
  })

  await test(`${name} shows when it refuses`, async (t, { store }) => {
    const [quota] = await quotas(t, { store, global: [{ ...safeguard, max: 0 }, perMinute(800)] })
    t.equal(quota['x-ratelimit-limit'], '0')
  })
}

await test("a policy's statusCode goes before the plugin's", async (t, { store }) => {
  const app = await build(t, { store, statusCode: 420 })
  app.get('/paid', limited(perMinute(0, { statusCode: 402 })), ok)
  app.get('/other', limited(perMinute(0)), ok)
  t.same(await statuses(app, ['/paid', '/other']), [402, 420])
})
