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

await t.test('while the server is frozen', async (t) => {
  const { server, client } = await realRedis(t)
  const { store, states, limiter, recovered } = watched(client)
  const slots = createLimiter({ name: 'slots', algorithm: 'concurrency', max: 5, store })
  await limiter.acquire('key')
  const held = await slots.acquire('key')
  server.freeze()
  const [slot, ...leases] = await Promise.all([slots.acquire('key'), ...times(200, () => limiter.acquire('key'))])

  await t.test('the first calls are counted on in this process', async (t) => {
    t.has(slot, { allowed: true })
    t.equal(leases.filter(({ allowed }) => allowed).length, 9)
  })
  await t.test('later calls do not wait', async (t) => {
    t.ok(await isSettledAtOnce(limiter.acquire('key')))
  })
  await t.test('a reset is a coded error', async (t) => {
    await t.rejects(limiter.reset('other'), { code: 'FST_RATE_STORE_UNAVAILABLE' })
  })

  await Promise.all([held.release(), slot.release()])
  server.thaw()
  await recovered()

  await t.test('no call is charged afterwards', async (t) => {
    t.has(await limiter.peek('key'), { remaining: 9 })
  })
  await t.test('releases are kept for later', async (t) => {
    t.has(await slots.peek('key'), { remaining: 5 })
  })
  await t.test('the outage and its end are reported once each', async (t) => {
    t.same(states, ['down', 'up'])
  })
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
  await t.test(`${name}: when the server is killed`, async (t) => {
    let server = await startRedis()
    const client = await connect(server.url)
    t.teardown(async () => {
      await (client.destroy ?? client.disconnect).call(client)
      await server.stop()
    })
    const { store, recovered } = watched(client)
    const app = await build(t, { store })
    for (const mode of ['local', 'allow', 'deny']) {
      app.get(`/${mode}`, limited(perMinute(1, { onStoreError: mode })), ok)
    }
    app.get('/shadow', limited(perMinute(1, { onStoreError: 'deny', shadow: true })), ok)
    t.same(await statuses(app, ['/local', '/allow', '/deny']), [200, 200, 200], 'each limit is used up first')
    await server.stop()

    await t.test("'local' goes on refusing", async (t) => {
      t.same(await statuses(app, ['/local', '/local']), [429, 429])
    })
    await t.test("'allow' lets requests through, and names no limit", async (t) => {
      const [first, second] = await responses(app, ['/allow', '/allow'])
      t.same([first.statusCode, second.statusCode], [200, 200])
      t.equal(first.headers['x-ratelimit-limit'], undefined)
    })
    await t.test("'deny' answers 503, and names no wait", async (t) => {
      const { statusCode, headers } = await app.inject('/deny')
      t.equal(statusCode, 503)
      t.equal(headers['retry-after'], undefined)
    })
    await t.test("a shadow limit refuses nobody, even with 'deny'", async (t) => {
      t.same(await statuses(app, ['/shadow']), [200])
    })
    await t.test('counting resumes after a restart', async (t) => {
      server = await startRedis({ port: server.port })
      await recovered()
      t.same(await statuses(app, ['/deny', '/deny']), [200, 429])
    })
  })
}

await t.test('a server that was never there is an outage, and no command is queued for it', async (t) => {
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

await t.test('a throttle waits out an outage', async (t) => {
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
})

await t.test('a throttle refuses its call after 30 s of outage', async (t) => {
  const clock = fakeClock(t)
  const stranded = createThrottle({
    name: 'test',
    limits: [perMinute(9)],
    store: remoteStore({ isReady: () => false, run: t.fail })
  })
  const refusal = stranded.schedule(t.fail).catch((error) => error)
  await clock.tickAsync(30_000)
  t.equal(stranded.stats().queued, 1)
  await clock.tickAsync(1000)
  t.has(await refusal, { code: 'FST_RATE_CALL_REFUSED', reason: 'store-unavailable' })
})
