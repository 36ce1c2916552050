import { createLimiter, createThrottle, redisStore, remoteStore } from 'fastify-rate-policies/core'
import { Redis } from 'ioredis'
import { createClient } from 'redis'
import t from 'tap'
import { freePort, startRedis } from '../../scripts/redis-server.js'
import { build, limited, ok, perMinute, responses, statuses } from '../helpers/app.js'
import { startRelay } from '../helpers/relay.js'
import { fakeClock, realRedis, times, turn, until } from '../helpers/stores.js'

function watched(client, options) {
  const store = redisStore(client, options)
  const states = []
  store.watch(({ state }) => states.push(state))
  const limiter = createLimiter({ name: 'test', ...perMinute(10), store })
  return { store, states, limiter, recovered: () => until(() => states.at(-1) === 'up') }
}

const isSettledAtOnce = (promise) => Promise.race([promise.then(() => true), turn().then(() => false)])

await t.test('a frozen server: the first calls wait, later ones do not, and none is charged afterwards', async (t) => {
  const { server, client } = await realRedis(t)
  const { store, states, limiter, recovered } = watched(client)
  const slots = createLimiter({ name: 'slots', algorithm: 'concurrency', max: 5, store })
  await limiter.acquire('key')
  const held = await slots.acquire('key')
  server.freeze()
  const first = await Promise.all([slots.acquire('key'), ...times(200, () => limiter.acquire('key'))])
  t.equal(first.filter(({ allowed }) => allowed).length, 10, 'counted on in this process')
  t.ok(await isSettledAtOnce(limiter.acquire('key')))
  await t.rejects(limiter.reset('other'), { code: 'FST_RATE_STORE_UNAVAILABLE' })
  await Promise.all([held.release(), first[0].release()])
  server.thaw()
  await recovered()
  t.has(await limiter.peek('key'), { remaining: 9 })
  t.has(await slots.peek('key'), { remaining: 5 }, 'the release was kept for later')
  t.same(states, ['down', 'up'])
})

await t.test('an outage keeps 10,000 refunds for later, and no more', async (t) => {
  const { server, client } = await realRedis(t)
  const { store, recovered } = watched(client, { timeout: '1s' })
  const limiter = createLimiter({ name: 'many', max: 20_000, timeWindow: '1h', store })
  const leases = []
  while (leases.length < 10_500) leases.push(...(await Promise.all(times(500, () => limiter.acquire('key')))))
  server.freeze()
  await limiter.peek('key')
  await Promise.all(leases.map((lease) => lease.refund()))
  server.thaw()
  await recovered()
  t.has(await limiter.peek('key'), { remaining: 19_500 })
})

const connectors = {
  ioredis: async (url) => new Redis(url).on('error', () => {}),
  'node-redis': (url) =>
    createClient({ url })
      .on('error', () => {})
      .connect()
}
for (const [name, connect] of Object.entries(connectors)) {
  await t.test(`${name}: a killed server, in each mode, and its restart`, async (t) => {
    let server = await startRedis()
    const client = await connect(server.url)
    t.teardown(async () => {
      await (client.destroy ?? client.disconnect).call(client)
      await server.stop()
    })
    const { store, recovered } = watched(client)
    const app = await build(t, { store })
    for (const mode of ['local', 'allow', 'deny'])
      app.get(`/${mode}`, limited(perMinute(1, { onStoreError: mode })), ok)
    app.get('/shadow', limited(perMinute(1, { onStoreError: 'deny', shadow: true })), ok)
    t.same(await statuses(app, ['/local', '/allow', '/deny']), [200, 200, 200])
    await server.stop()
    const during = await responses(app, ['/local', '/local', '/allow', '/allow', '/deny', '/shadow'])
    t.same(
      during.map(({ statusCode }) => statusCode),
      [429, 429, 200, 200, 503, 200]
    )
    t.same([during[2].headers['x-ratelimit-limit'], during[4].headers['retry-after']], [undefined, undefined])
    server = await startRedis({ port: server.port })
    await recovered()
    t.same(await statuses(app, ['/deny', '/deny']), [200, 429])
  })
}

await t.test('a server that was never there', async (t) => {
  const client = new Redis(await freePort(), '127.0.0.1').on('error', () => {})
  t.teardown(() => client.disconnect())
  const { limiter, states } = watched(client)
  t.has(await limiter.acquire('key'), { allowed: true })
  t.same([states, client.offlineQueue.length], [['down'], 0])
})

await t.test('SCRIPT FLUSH and FLUSHALL fail no call', async (t) => {
  const { client } = await realRedis(t)
  const { limiter, states } = watched(client, { timeout: '5s' })
  for (const flush of [() => client.script('FLUSH'), () => client.flushall()]) {
    await flush()
    const leases = await Promise.all(times(300, () => limiter.acquire(String(flush))))
    t.equal(leases.filter(({ allowed }) => allowed).length, 10)
  }
  t.same(states, [])
})

await t.test('a reply that is lost after the script ran is charged once', async (t) => {
  const { server } = await realRedis(t)
  const relay = await startRelay(t, server.port)
  const client = new Redis(relay.port, '127.0.0.1').on('error', () => {})
  t.teardown(() => client.disconnect())
  const { limiter, states } = watched(client, { timeout: '5s' })
  await limiter.acquire('key')
  relay.losesNextReply = true
  t.has(await limiter.acquire('key'), { allowed: true, remaining: 8 })
  t.has(await limiter.peek('key'), { remaining: 8 })
  t.same([relay.lost, states], [1, []])
})

const faults = {
  'out of memory': [
    ['CONFIG', 'SET', 'maxmemory', '1'],
    ['CONFIG', 'SET', 'maxmemory', '0']
  ],
  'a read-only replica': [
    ['REPLICAOF', '127.0.0.1', await freePort()],
    ['REPLICAOF', 'NO', 'ONE']
  ]
}
for (const [name, [harm, heal]] of Object.entries(faults)) {
  await t.test(`${name} is an outage`, async (t) => {
    const { client } = await realRedis(t)
    const { limiter, states, recovered } = watched(client)
    await limiter.acquire('key', { cost: 3 })
    const refunded = await limiter.acquire('key')
    await client.call(...harm)
    await refunded.refund()
    t.has(await limiter.acquire('key'), { allowed: true, remaining: 5 })
    await client.config('RESETSTAT')
    await until(async () => /cmdstat_evalsha/.test(await client.info('commandstats')))
    t.same(states, ['down'], 'a probe fails too')
    await client.call(...heal)
    await recovered()
    t.has(await limiter.peek('key'), { remaining: 7 })
  })
}

await t.test('a stall of our own event loop is no outage', async (t) => {
  const { client } = await realRedis(t)
  const { limiter, states } = watched(client)
  const leases = Promise.all(times(5, () => limiter.acquire('key')))
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 800)
  t.has((await leases)[4], { remaining: 5 })
  t.same(states, [])
})

await t.test('a throttle waits out an outage, for 30 s', async (t) => {
  const { server, client } = await realRedis(t)
  const { store, states } = watched(client)
  const throttle = createThrottle({ name: 'test', limits: [perMinute(9)], store })
  server.freeze()
  let calls = 0
  const call = throttle.schedule(() => ++calls)
  await until(() => states.length > 0 && throttle.stats().queued === 1)
  t.equal(calls, 0)
  server.thaw()
  t.equal(await call, 1)

  const clock = fakeClock(t)
  const stranded = createThrottle({
    name: 'test',
    limits: [perMinute(9)],
    store: remoteStore({ isReady: () => false, run: t.fail })
  })
  const refusal = stranded.schedule(() => ++calls).catch((error) => error)
  await clock.tickAsync(30_000)
  t.equal(stranded.stats().queued, 1)
  await clock.tickAsync(1000)
  t.has(await refusal, { code: 'FST_RATE_CALL_REFUSED', reason: 'store-unavailable' })
})
