import { hash, randomUUID } from 'node:crypto'
import { subscribe, unsubscribe } from 'node:diagnostics_channel'
import { redisStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { HeavyHitters } from '../../dist/lib/listeners/heavy-hitters.js'
import { build, limited, ok, perMinute, statuses } from '../helpers/app.js'
import { PATIENT, passes } from '../helpers/limits.js'
import { fakeClock, realRedis, times } from '../helpers/stores.js'

const { client } = await realRedis(t)

async function appWith(t, max, store) {
  const lines = []
  const logger = { level: 'info', stream: { write: (line) => lines.push(JSON.parse(line)) } }
  const api = perMinute(max, { partitionBy: (request) => request.headers['x-key'] })
  const app = await build(t, { store, policies: { api } }, { logger })
  await app.get('/', limited('api'), ok).ready()
  const refusalLines = () => lines.filter(({ code }) => code === 'FST_RATE_LIMITED')
  return { app, limiter: app.rateLimits.limiter('api'), lines, refusalLines }
}

await t.test('a caller with 1% of the traffic is found among a million others, within 10%', async (t) => {
  // The count is sampled, so the test brings its own random numbers.
  let seed = 1
  const { random } = Math
  Math.random = () => {
    seed = (seed * 48_271) % 2_147_483_647
    return seed / 2_147_483_647
  }
  t.teardown(() => Object.assign(Math, { random }))
  const { app, limiter } = await appWith(t, 0)
  app.log.level = 'silent'
  for (let index = 0; index < 1_010_000; index++) limiter.acquireSync(index % 101 === 0 ? 'busy' : index)
  const [{ key, refused }] = await app.rateLimits.top('api', { by: 'refused' })
  t.equal(key, 'busy')
  t.ok(Math.abs(refused - 10_000) <= 1000, `${refused} of 10,000`)
})

await t.test('the count keeps a fixed number of keys', async (t) => {
  const hitters = new HeavyHitters()
  for (let index = 0; index < 200_000; index++) hitters.add(String(index))
  t.ok(hitters.top(Infinity).length < 2048)
})

await t.test('top orders callers by the count that is asked for', async (t) => {
  const { app, limiter } = await appWith(t, 3)
  await passes(limiter, 'steady', 3)
  await limiter.override({ key: 'pushy', max: 1 })
  await passes(limiter, 'pushy', 5)
  t.same(await app.rateLimits.top('api', { limit: 1 }), [{ key: 'steady', allowed: 3, refused: 0 }])
  t.same(await app.rateLimits.top('api', { by: 'refused' }), [{ key: 'pushy', allowed: 1, refused: 4 }])
})

await t.test('top rejects an unknown policy with a coded error', async (t) => {
  const { app } = await appWith(t, 3)
  await t.rejects(app.rateLimits.top('apy'), { code: /^FST_RATE_UNKNOWN/ })
})

await t.test('top rejects a bad option with a coded error', async (t) => {
  const { app } = await appWith(t, 3)
  for (const bad of [{ by: 'size' }, { limit: 101 }]) {
    await t.rejects(app.rateLimits.top('api', bad), { code: 'FST_RATE_INVALID_OPTION' })
  }
})

await t.test('top forgets a caller after four to five minutes', async (t) => {
  const { app, limiter } = await appWith(t, 3)
  const clock = fakeClock(t)
  await limiter.acquire('a')
  clock.tick(240_000)
  t.equal((await app.rateLimits.top('api')).length, 1)
  clock.tick(60_000)
  t.same(await app.rateLimits.top('api'), [])
})

await t.test('top skips reports that it cannot read', async (t) => {
  const prefix = `${randomUUID()}:`
  const reports = ['{', 'null', '{"api":7}', '{"api":[7,[0,"a","many",0]]}', '{"api":[[0,"a",2,1]]}']
  await client.hset(`${prefix}v1:{u0}::reports`, ...reports.flatMap((text, index) => [index, `0 ${text}`]))
  const { app } = await appWith(t, 3, redisStore(client, { prefix, ...PATIENT }))
  t.same(await app.rateLimits.top('api'), [{ key: 'a', allowed: 2, refused: 1 }])
})

await t.test("a caller's refusals are logged once a minute", async (t) => {
  const { limiter, refusalLines } = await appWith(t, 0)
  const clock = fakeClock(t)
  await passes(limiter, { ip: '203.0.113.9' }, 5)
  clock.tick(60_000)
  await passes(limiter, { ip: '203.0.113.9' }, 5)
  t.equal(refusalLines().length, 2)
  t.match(refusalLines()[0], { policy: 'api', caller: { ip: '203.0.113.9' } })
})

await t.test('at most 60 refusals are logged in a minute', async (t) => {
  const { limiter, refusalLines } = await appWith(t, 0)
  await Promise.all(times(200, (key) => limiter.acquire(key)))
  t.equal(refusalLines().length, 60)
})

for (const [name, key] of Object.entries({ short: 'secret', long: 'secret'.repeat(40) })) {
  await t.test(`the log has only the start of a ${name} custom key's SHA-256`, async (t) => {
    const { app, lines, refusalLines } = await appWith(t, 0)
    await statuses(app, [{ headers: { 'x-key': key } }])
    t.same(refusalLines()[0].caller, { fingerprint: hash('sha256', key).slice(0, 12) })
    t.notMatch(JSON.stringify(lines), /secret/)
  })
}

await t.test('the diagnostics channel has the key of a refusal', async (t) => {
  const { app } = await appWith(t, 0)
  const heard = []
  const listen = ({ policy, key }) => heard.push({ policy, key })
  subscribe('fastify-rate-policies:refusal', listen)
  t.teardown(() => unsubscribe('fastify-rate-policies:refusal', listen))
  await statuses(app, [{ headers: { 'x-key': 'a' } }])
  t.same(heard, [{ policy: 'api', key: 'a' }])
})
