// Mistakes that cannot heal are errors. Everything else that goes wrong with Redis is an outage.
import { randomUUID } from 'node:crypto'
import { createLimiter, createThrottle, redisStore } from 'fastify-rate-policies/core'
import { createClient } from 'redis'
import t from 'tap'
import { freePort } from '../../scripts/redis-server.js'
import { build, ok, perMinute, statuses } from '../helpers/app.js'
import { plainClients, ready } from '../helpers/clients.js'
import { PATIENT, passes, RIGHTS, SHAPES, watchedStore } from '../helpers/limits.js'
import { realRedis, until } from '../helpers/stores.js'

const PASSWORD = 'open-sesame'

// The admin's connection is older than the password, and so stays signed in.
const { server, client: admin } = await realRedis(t)
await admin.config('SET', 'requirepass', PASSWORD)

const urlOf = (user, password = PASSWORD) => `redis://${user}:${password}@${server.host}:${server.port}`
const limiterOn = (store, options) => createLimiter({ name: randomUUID(), ...perMinute(2), store, ...options })
const misconfigured = (message) => ({ code: 'FST_RATE_STORE_MISCONFIGURED', message })

async function newUser(...rights) {
  const user = randomUUID()
  await admin.acl('SETUSER', user, 'on', `>${PASSWORD}`, ...rights)
  return user
}

async function start(t, store) {
  const app = await build(t, { store, global: perMinute(2) })
  await app.get('/', ok).ready()
  return app
}

const without = async (...rights) => urlOf(await newUser(...RIGHTS, '+info', ...rights))
const mistakes = {
  'a wrong password': [urlOf('default', 'wrong-sesame'), /password|credentials/i],
  'no password': [server.url, /password|credentials/i],
  'no right to our keys': [await without('resetkeys', '~other:*'), /right|permission/i],
  'no right to scripts': [await without('-eval', '-evalsha'), /right|permission/i],
  'no right to TIME': [await without('-time'), /right|permission/i],
  'no right to SET': [await without('-set'), /right|permission/i]
}

for (const [name, connect] of Object.entries(plainClients)) {
  for (const [mistake, [url, cause]] of Object.entries(mistakes)) {
    await t.test(`${name}: ${mistake} rejects every call`, async (t) => {
      const limiter = limiterOn(redisStore(connect(t, url), { timeout: '1s' }))
      await t.rejects(limiter.acquire('key'), misconfigured(cause))
      await t.rejects(limiter.acquire('key'), misconfigured(/^(?!.*sesame)/s), 'again, and the password stays secret')
    })

    await t.test(`${name}: ${mistake} stops start-up`, async (t) => {
      await t.rejects(start(t, redisStore(connect(t, url), { timeout: '1s' })), misconfigured(cause))
    })
  }

  await t.test(`${name}: an unreachable server lets the app start`, async (t) => {
    const { store, states } = watchedStore(connect(t, `redis://127.0.0.1:${await freePort()}`))
    t.same(await statuses(await start(t, store), 3), [200, 200, 429])
    t.same(states, ['down'])
  })

  for (const [line, rights] of Object.entries({ 'with +info': [...RIGHTS, '+info'], 'without +info': RIGHTS })) {
    await t.test(`${name}: the documented rights are enough, ${line}`, async (t) => {
      await admin.script('FLUSH')
      const { store, states } = watchedStore(await ready(connect(t, urlOf(await newUser(...rights)))), PATIENT)
      for (const [kind, shape] of Object.entries(SHAPES)) {
        const limiter = createLimiter({ name: randomUUID(), max: 3, store, ...shape })
        await (await limiter.acquire('key')).refund()
        await limiter.block('key', '1h')
        await limiter.reset('key')
        await limiter.acquire('key')
        t.equal(await passes(limiter, 'key', 3), 2, kind)
      }
      t.same(states, [])
    })
  }
}

// The script needs these for some calls only, so a store that did not check them at first would seem to work.
for (const command of ['setrange', 'del']) {
  await t.test(`no right to ${command.toUpperCase()} stops start-up`, async (t) => {
    const client = await ready(plainClients.ioredis(t, await without(`-${command}`)))
    await t.rejects(start(t, redisStore(client, PATIENT)), misconfigured(/right|permission/i))
  })
}

await t.test('a node-redis client that was never connected rejects the call', async (t) => {
  const limiter = limiterOn(redisStore(createClient({ url: urlOf('default') })))
  await t.rejects(limiter.acquire('key'), misconfigured(/connect/i))
})

await t.test('a node-redis client that was never connected stops start-up', async (t) => {
  await t.rejects(start(t, redisStore(createClient({ url: urlOf('default') }))), misconfigured(/connect/i))
})

await t.test("onStoreError: 'allow' does not hide a mistake", async (t) => {
  const store = redisStore(plainClients.ioredis(t, await without('-time')), PATIENT)
  await t.rejects(limiterOn(store, { onStoreError: 'allow' }).acquire('key'), misconfigured(/right|permission/i))
})

await t.test('a throttle rejects its call, and does not wait for a mistake to heal', async (t) => {
  const store = redisStore(plainClients.ioredis(t, await without('-time')), PATIENT)
  const throttle = createThrottle({ name: 'test', limits: [perMinute(2)], store })
  await t.rejects(throttle.schedule(ok, { maxWait: '2s' }), misconfigured(/right|permission/i))
})

await t.test('a right that is taken from a working store is an outage, until it is given back', async (t) => {
  const user = await newUser(...RIGHTS, '+info')
  const { store, states } = watchedStore(await ready(plainClients.ioredis(t, urlOf(user))), PATIENT)
  const limiter = limiterOn(store)
  await limiter.acquire('key')
  await admin.acl('SETUSER', user, '-time')
  t.has(await limiter.acquire('key'), { allowed: true })
  await admin.acl('SETUSER', user, '+time')
  await until(() => states.length === 2)
  t.same(states, ['down', 'up'])
})

await t.test('a password that changes under a working store is an outage', async (t) => {
  const user = await newUser(...RIGHTS, '+info')
  const { store, states } = watchedStore(await ready(plainClients.ioredis(t, urlOf(user))))
  const limiter = limiterOn(store)
  await limiter.acquire('key')
  await admin.acl('SETUSER', user, 'resetpass', '>another')
  await admin.client('KILL', 'USER', user)
  t.has(await limiter.acquire('key'), { allowed: true })
  t.same(states, ['down'])
})
