// A store's troubles reach the operator: by its events, the log, a process warning and the metrics.
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { createLimiter, createThrottle, memoryStore, redisStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { build, ok, perMinute, statuses } from '../helpers/app.js'
import { plainClients, ready } from '../helpers/clients.js'
import { PATIENT, passes, watchedStore } from '../helpers/limits.js'
import { realRedis, times, turn, until } from '../helpers/stores.js'

const evicting = (policy = 'allkeys-lru') => ({ args: ['--maxmemory', '100mb', '--maxmemory-policy', policy] })
const limiterOn = (store) => createLimiter({ name: 'test', ...perMinute(9), store })

/** Enough round trips for the answer to anything that the store asked when it began. */
async function useForAWhile(limiter) {
  for (let key = 0; key < 10; key++) await limiter.acquire(key)
  await turn()
}

for (const [name, connect] of Object.entries(plainClients)) {
  for (const policy of ['allkeys-lru', 'volatile-ttl']) {
    await t.test(`${name}: maxmemory-policy ${policy} is reported once`, async (t) => {
      const { server } = await realRedis(t, evicting(policy))
      const store = redisStore(await ready(connect(t, server.url)), PATIENT)
      const events = []
      store.watch((event) => events.push(event))
      await useForAWhile(limiterOn(store))
      t.same(events, [{ state: 'evicting', policy }])
    })
  }
}

for (const [name, options] of Object.entries({
  noeviction: evicting('noeviction'),
  'an evicting policy without maxmemory': { args: ['--maxmemory-policy', 'allkeys-lru'] }
})) {
  await t.test(`${name} is not reported`, async (t) => {
    const { store, states } = watchedStore((await realRedis(t, options)).client, PATIENT)
    await useForAWhile(limiterOn(store))
    t.same(states, [])
  })
}

await t.test('a server that will not tell its policy is used all the same', async (t) => {
  const { client } = await realRedis(t, evicting())
  await client.acl('SETUSER', 'default', '-info', '-config')
  const { store, states } = watchedStore(client, PATIENT)
  t.equal(await passes(limiterOn(store), 'key', 10), 9)
  t.same(states, [])
})

async function unwritableStore(t) {
  const { client } = await realRedis(t)
  await client.config('SET', 'maxmemory', 1)
  return redisStore(client, PATIENT)
}

const troubledStores = {
  FST_RATE_STORE_DOWN: unwritableStore,
  FST_RATE_STORE_FULL: async () => memoryStore({ maxKeys: 2 }),
  FST_RATE_STORE_EVICTS: async (t) => redisStore((await realRedis(t, evicting())).client, PATIENT)
}

function warningCodes(t) {
  const codes = []
  const onWarning = ({ code }) => codes.push(code)
  process.on('warning', onWarning)
  t.teardown(() => process.off('warning', onWarning))
  return codes
}

async function serveTenCallers(t, store, serverOptions) {
  const app = await build(t, { store, global: perMinute(9) }, serverOptions)
  const requests = times(10, (index) => ({ remoteAddress: `192.0.2.${index}` }))
  await statuses(app.get('/', ok), requests)
  await turn()
  return app
}

for (const [code, newStore] of Object.entries(troubledStores)) {
  await t.test(`${code} goes to the logger alone, where there is one`, async (t) => {
    const warnings = warningCodes(t)
    const app = await serveTenCallers(t, await newStore(t))
    t.same(
      app.logs.map((line) => line.code),
      [code]
    )
    t.same(warnings, [])
  })

  await t.test(`${code} is a process warning when Fastify's logger is off`, async (t) => {
    const warnings = warningCodes(t)
    await serveTenCallers(t, await newStore(t), { logger: false })
    t.same(warnings, [code])
  })

  await t.test(`${code} is a process warning without Fastify`, async (t) => {
    const warnings = warningCodes(t)
    await useForAWhile(limiterOn(await newStore(t)))
    t.same(warnings, [code])
  })
}

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}

  async total(name) {
    const { metrics } = (await this.collect()).resourceMetrics.scopeMetrics[0]
    const { dataPoints } = metrics.find(({ descriptor }) => descriptor.name === `rate_limit.${name}`)
    return dataPoints.reduce((sum, { value }) => sum + value, 0)
  }
}

for (const [name, storeOfThrottle] of Object.entries({
  'the same store': (store) => store,
  memory: () => memoryStore()
})) {
  await t.test(`an outage shows on a meter that the plugin shares with a throttle on ${name}`, async (t) => {
    const reader = new Reader()
    const meter = new MeterProvider({ readers: [reader] }).getMeter('test')
    const { client } = await realRedis(t)
    const { store, states } = watchedStore(client, PATIENT)
    const app = await build(t, { meter, store, global: perMinute(9) })
    await app.get('/', ok).ready()
    await createThrottle({ name: 'test', limits: [perMinute(9)], meter, store: storeOfThrottle(store) }).schedule(ok)
    await client.config('SET', 'maxmemory', 1)
    await statuses(app, 5)
    await until(() => states.includes('down'))
    t.equal(await reader.total('store.fallback'), 1)
    t.ok((await reader.total('store.errors')) >= 5)
  })
}
