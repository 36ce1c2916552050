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

/** Three requests for one slot: one runs, one waits and one is refused. `finish` lets them end. */
async function withFullQueue(t) {
  const { meter, collect } = telemetry()
  const refusals = listen(t, 'refusal')
  const policies = {
    slot: { algorithm: 'concurrency', max: 1, queue: { limit: 1 } },
    trial: perMinute(1, { shadow: true })
  }
  const app = await build(t, { meter, policies })
  const work = gate()
  app.get('/', limited(['slot', 'trial']), () => work.opened)
  const all = Promise.all(times(3, () => app.inject('/')))
  await until(() => refusals.length > 0)
  const finish = () => {
    work.open('ok')
    return all
  }
  return { collect, refusals, finish }
}

t.test('the gauges show the requests that run and wait', async (t) => {
  const { collect, finish } = await withFullQueue(t)
  t.has(await collect(), { 'active_leases slot': 1, 'queued_requests slot': 1, 'store.keys': 2, 'store.fallback': 0 })
  await finish()
})

t.test('the metrics count finished requests by their result', async (t) => {
  const { collect, finish } = await withFullQueue(t)
  await finish()
  await until(async () => (await collect())['active_leases slot'] === 0)
  t.has(await collect(), {
    'requests slot allowed': 2,
    'requests slot queue-full': 1,
    'shadow_refusals trial': 2,
    'lease.duration slot': 2,
    'time_in_queue slot allowed': 1,
    'store.evictions': 0
  })
})

t.test('the refusal channel has the policy, the reason and the request', async (t) => {
  const { refusals, finish } = await withFullQueue(t)
  await finish()
  t.match(refusals[0], { policy: 'slot', reason: 'queue-full', shadow: false, request: { url: '/' } })
})

const throttles = { provider: { limits: [perMinute(9)] } }

t.test("the metrics count a throttle's pauses and waits", async (t) => {
  const { meter, collect } = telemetry()
  const app = await (await build(t, { meter, throttles })).ready()
  const throttle = app.rateLimits.throttle('provider')
  await throttle.pause(20)
  await throttle.schedule(ok)
  t.has(await collect(), { 'outbound.pause provider': 1, 'outbound.wait provider allowed': 1 })
})

t.test('closing the app closes its throttles', async (t) => {
  const app = await (await build(t, { throttles })).ready()
  const throttle = app.rateLimits.throttle('provider')
  await app.close()
  await t.rejects(throttle.schedule(ok), { code: 'FST_RATE_CLOSED' })
})

t.test('the start and the end of an outage show in the log, the channel and the metrics', async (t) => {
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

const PROXY_MISTAKES = [
  [undefined, 'FST_RATE_UNTRUSTED_PROXY'],
  [1, 'FST_RATE_UNTRUSTED_PROXY'],
  [['10.0.0.1'], 'FST_RATE_UNTRUSTED_PROXY'],
  [true, 'FST_RATE_PERMISSIVE_PROXY'],
  ['0.0.0.0/1,128.0.0.0/1', 'FST_RATE_PERMISSIVE_PROXY']
]

async function loggedBehindProxy(t, trustProxy) {
  const app = await build(t, { global: perMinute(9) }, { trustProxy })
  await statuses(app.get('/', ok), ['/', ...times(3, () => ({ headers: { 'x-forwarded-for': '198.51.100.7' } }))])
  return codes(app)
}

for (const [trustProxy, code] of PROXY_MISTAKES) {
  t.test(`behind a proxy, trustProxy: ${trustProxy} logs ${code} once`, async (t) => {
    t.same(await loggedBehindProxy(t, trustProxy), [code])
  })
}

t.test('trusting just the proxy logs nothing', async (t) => {
  t.same(await loggedBehindProxy(t, ['127.0.0.1']), [])
})

t.test('a full store is logged once', async (t) => {
  const app = await build(t, { store: memoryStore({ maxKeys: 2 }), global: perMinute(9) })
  await statuses(
    app.get('/', ok),
    times(9, (index) => ({ remoteAddress: `192.0.2.${index}` }))
  )
  t.same(codes(app), ['FST_RATE_STORE_FULL'])
})
