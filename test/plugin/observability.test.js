import { subscribe, unsubscribe } from 'node:diagnostics_channel'
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { memoryStore, redisStore } from 'fastify-rate-policies'
import t from 'tap'
import { build, limited, ok, perMinute, statuses } from '../helpers/app.js'
import { gate, realRedis, times, until } from '../helpers/stores.js'

function telemetry() {
  const reader = new (class extends MetricReader {
    async onForceFlush() {}
    async onShutdown() {}
  })()
  const meter = new MeterProvider({ readers: [reader] }).getMeter('test')
  const collect = async () => {
    const { metrics } = (await reader.collect()).resourceMetrics.scopeMetrics[0]
    const points = metrics.flatMap(({ descriptor, dataPoints }) =>
      dataPoints.map(({ attributes, value }) => [
        [descriptor.name.replace('rate_limit.', ''), ...Object.values(attributes)].join(' '),
        value.count ?? value
      ])
    )
    return Object.fromEntries(points)
  }
  return { meter, collect }
}

function listen(t, name) {
  const messages = []
  const onMessage = (message) => messages.push(message)
  subscribe(`fastify-rate-policies:${name}`, onMessage)
  t.teardown(() => unsubscribe(`fastify-rate-policies:${name}`, onMessage))
  return messages
}

const codes = (app) => app.logs.map(({ code }) => code)

t.test('metrics and the refusal channel', async (t) => {
  const { meter, collect } = telemetry()
  const refusals = listen(t, 'refusal')
  const app = await build(t, {
    meter,
    policies: {
      slot: { algorithm: 'concurrency', max: 1, queue: { limit: 1 } },
      trial: perMinute(1, { shadow: true })
    },
    throttles: { provider: { limits: [perMinute(9)] } }
  })
  const work = gate()
  app.get('/', limited(['slot', 'trial']), () => work.opened)
  const all = Promise.all(times(3, () => app.inject('/')))
  await until(() => refusals.length > 0)
  t.has(await collect(), { 'active_leases slot': 1, 'queued_requests slot': 1, 'store.keys': 2, 'store.fallback': 0 })
  work.open('ok')
  await all
  const throttle = app.rateLimits.throttle('provider')
  await throttle.pause(20)
  await throttle.schedule(ok)
  t.has(await collect(), {
    'requests slot allowed': 2,
    'requests slot queue-full': 1,
    'shadow_refusals trial': 2,
    'active_leases slot': 0,
    'lease.duration slot': 2,
    'time_in_queue slot allowed': 1,
    'outbound.pause provider': 1,
    'outbound.wait provider allowed': 1,
    'store.evictions': 0
  })
  t.match(refusals[0], { policy: 'slot', reason: 'queue-full', shadow: false, request: { url: '/' } })
  await app.close()
  await t.rejects(throttle.schedule(ok), { code: 'FST_RATE_CLOSED' })
})

t.test('an outage: two log lines, two messages, and the store metrics', async (t) => {
  const { server, client } = await realRedis(t)
  const { meter, collect } = telemetry()
  const changes = listen(t, 'store')
  const app = await build(t, { meter, store: redisStore(client), global: perMinute(99) })
  await statuses(app.get('/', ok), 1)
  server.freeze()
  await statuses(app, 5)
  t.has(await collect(), { 'store.fallback': 1, 'store.errors': 5, 'store.duration': 1 })
  server.thaw()
  await until(() => changes.length === 2)
  t.has(await collect(), { 'store.fallback': 0 })
  t.same(
    changes.map(({ state }) => state),
    ['down', 'up']
  )
  t.same(codes(app), ['FST_RATE_STORE_DOWN', 'FST_RATE_STORE_UP'])
})

t.test('proxy mistakes are logged once', async (t) => {
  const cases = [
    [undefined, ['FST_RATE_UNTRUSTED_PROXY']],
    [1, ['FST_RATE_UNTRUSTED_PROXY']],
    [['10.0.0.1'], ['FST_RATE_UNTRUSTED_PROXY']],
    [true, ['FST_RATE_PERMISSIVE_PROXY']],
    ['0.0.0.0/1,128.0.0.0/1', ['FST_RATE_PERMISSIVE_PROXY']],
    [['127.0.0.1'], []]
  ]
  for (const [trustProxy, expected] of cases) {
    const app = await build(t, { global: perMinute(9) }, { trustProxy })
    await statuses(app.get('/', ok), ['/', ...times(3, () => ({ headers: { 'x-forwarded-for': '198.51.100.7' } }))])
    t.same(codes(app), expected, String(trustProxy))
  }
})

t.test('a full store is logged once', async (t) => {
  const app = await build(t, { store: memoryStore({ maxKeys: 2 }), global: perMinute(9) })
  await statuses(
    app.get('/', ok),
    times(9, (index) => ({ remoteAddress: `192.0.2.${index}` }))
  )
  t.same(codes(app), ['FST_RATE_STORE_FULL'])
})
