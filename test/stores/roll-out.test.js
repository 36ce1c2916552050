// During a roll-out, version 0.1.0 and this one share a Redis.
import * as current from 'fastify-rate-policies'
import t from 'tap'
import { bareApp, limited, ok, statuses } from '../helpers/app.js'
import { countAllowed, PATIENT, passes, SHAPES } from '../helpers/limits.js'
import { importRelease } from '../helpers/release.js'
import { realRedis, times, until } from '../helpers/stores.js'

const released = await importRelease()
const { client } = await realRedis(t)
t.beforeEach(() => client.flushall())

const shapes = { ...SHAPES, 'stepped bucket': { ...SHAPES['token bucket'], refillMode: 'step' } }
const orders = { '0.1.0 first': [released, current], '0.1.0 second': [current, released] }

for (const [order, versions] of Object.entries(orders)) {
  const storeOf = (version) => version.redisStore(client, PATIENT)
  const limitersOf = (options) =>
    versions.map((version) => version.createLimiter({ name: 'a:b/c', store: storeOf(version), ...options }))
  const throttlesOf = (limits) =>
    versions.map((version) => version.createThrottle({ name: 'provider', limits, store: storeOf(version) }))

  async function appsOf(t, rateLimit, handler) {
    const apps = []
    for (const version of versions) {
      const app = bareApp(t)
      await app.register(version.default, { store: storeOf(version) })
      apps.push(app.get('/', limited(rateLimit), handler))
    }
    return apps
  }

  async function inTurns(pair, count, call) {
    const results = []
    while (results.length < count) results.push(await call(pair[results.length % 2]))
    return results
  }

  const statusesInTurns = async (apps, count, url = '/') =>
    (await inTurns(apps, count, (app) => statuses(app, [url]))).flat()
  const tryCall = (throttle, key) => throttle.schedule(ok, { key, maxWait: 0 }).catch(({ code }) => code)

  for (const [kind, shape] of Object.entries(shapes)) {
    await t.test(`${order}, ${kind}: calls in turns get exactly max`, async (t) => {
      const leases = await inTurns(limitersOf({ max: 5, ...shape }), 8, (limiter) => limiter.acquire('key'))
      t.same(
        leases.map(({ allowed, remaining }) => allowed && remaining),
        [4, 3, 2, 1, 0, false, false, false]
      )
    })

    await t.test(`${order}, ${kind}: a block by one holds in the other`, async (t) => {
      const [one, other] = limitersOf({ max: 1, block: '1h', ...shape })
      await passes(one, 'key', 2)
      t.has(await other.acquire('key'), { allowed: false, reason: 'blocked' })
    })

    await t.test(`${order}, ${kind}: a refund counts after the other has written the key`, async (t) => {
      const [one, other] = limitersOf({ max: 5, ...shape })
      const lease = await one.acquire('key', { cost: 2 })
      await other.acquire('key')
      await lease.refund()
      t.equal(await passes(other, 'key', 9), 4)
    })
  }

  await t.test(`${order}: unusual keys name the same partitions`, async (t) => {
    const keys = ['x'.repeat(128), 'x'.repeat(129), '#digest', '{tag}', 'ünï 😀', '\ud800', 42]
    const [one, other] = limitersOf({ max: 1, timeWindow: '1h' })
    t.equal(countAllowed(await Promise.all(keys.map((key) => one.acquire(key)))), keys.length)
    t.equal(countAllowed(await Promise.all(keys.map((key) => other.acquire(key)))), 0)
  })

  await t.test(`${order}: a release frees its own permit, and not the other's`, async (t) => {
    const [one, other] = limitersOf({ algorithm: 'concurrency', max: 2 })
    const lease = await one.acquire('key')
    await other.acquire('key')
    await lease.release()
    t.equal(await passes(other, 'key', 3), 1)
  })

  await t.test(`${order}: a route's inline policy is shared`, async (t) => {
    const apps = await appsOf(t, { max: 3, timeWindow: '1h' }, ok)
    t.same(await statusesInTurns(apps, 5), [200, 200, 200, 429, 429])
  })

  await t.test(`${order}: failures in both add up to a block`, async (t) => {
    const guard = { max: 4, timeWindow: '1m', count: 'failed', block: '1h' }
    const apps = await appsOf(t, guard, async (request, reply) => reply.code(request.query.valid ? 200 : 401).send())
    t.same(await statusesInTurns(apps, 2, '/?valid=1'), [200, 200])
    t.same(await statusesInTurns(apps, 6), [401, 401, 401, 401, 429, 429])
    // An outcome reaches Redis after its response has gone.
    const isBlocked = async (app) => Number((await app.inject('/')).headers['retry-after']) > 3500
    for (const app of apps) await t.resolves(until(() => isBlocked(app), 3000))
  })

  for (const [kind, limit] of Object.entries({ unnamed: {}, named: { name: 'calls' } })) {
    await t.test(`${order}: throttles get exactly the max of their ${kind} limit`, async (t) => {
      const throttles = throttlesOf([{ max: 5, timeWindow: '1h', ...limit }])
      t.same(await inTurns(throttles, 7, tryCall), [
        ...times(5, () => 'ok'),
        ...times(2, () => 'FST_RATE_CALL_REFUSED')
      ])
    })
  }

  await t.test(`${order}: a throttle's pause stops the other`, async (t) => {
    const [one, other] = throttlesOf([{ max: 5, timeWindow: '1h' }])
    await one.pause('10m')
    t.equal(await tryCall(other, 'any account'), 'FST_RATE_CALL_REFUSED')
  })

  await t.test(`${order}: a throttle's pause of one key stops only that key in the other`, async (t) => {
    const [one, other] = throttlesOf([{ max: 5, timeWindow: '1h' }])
    await one.pause('10m', { key: 'paused' })
    t.same([await tryCall(other, 'paused'), await tryCall(other, 'free')], ['FST_RATE_CALL_REFUSED', 'ok'])
  })
}
