import { conformanceChecks } from 'fastify-rate-policies/conformance'
import { createLimiter, memoryStore, remoteStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { customStore, Database } from '../../examples/custom-store.js'
import { build, ok, perMinute, statuses } from '../helpers/app.js'
import { START } from '../helpers/stores.js'

for (const { name, run } of conformanceChecks) {
  t.test(`the manual's store: ${name}`, async (t) => {
    let now = START
    const database = Object.assign(new Database(), { now: async () => now })
    const advance = (ms) => {
      now += ms
    }
    const cutOff = () => {
      database.read = () => Promise.reject(new Error('cut off'))
      return () => delete database.read
    }
    await t.resolves(run({ store: customStore(database), advance, cutOff }))
  })
}

const storeThat = (run) => ({ shared: false, run, watch: () => () => {} })

function asynchronousStore() {
  const memory = memoryStore()
  return storeThat(async (operation) => memory.run(operation))
}

t.test('an asynchronous store that is not shared still limits', async (t) => {
  const app = await build(t, { store: asynchronousStore(), global: perMinute(1) })
  t.same(await statuses(app.get('/', ok), 2), [200, 429])
})

t.test('acquireSync on an asynchronous store is a coded error', async (t) => {
  const limiter = createLimiter({ ...perMinute(1), store: asynchronousStore() })
  t.throws(() => limiter.acquireSync('key'), { code: 'FST_RATE_NOT_SYNCHRONOUS' })
})

for (const [name, store] of Object.entries({
  nothing: storeThat(() => undefined),
  'too few results': storeThat(async () => []),
  'nothing, behind remoteStore': remoteStore({ run: async () => undefined })
})) {
  t.test(`a store that answers ${name} lets no request through`, async (t) => {
    const app = await build(t, { store, global: perMinute(1) })
    t.has((await app.get('/', ok).inject('/')).json(), { statusCode: 500, code: 'FST_RATE_STORE_MISCONFIGURED' })
  })
}

for (const [name, fault] of Object.entries({
  'a Date for the time': { now: async () => new Date() },
  'text for the time': { now: async () => String(Date.now()) },
  'rows that are still text': { read: async (ids) => ids.map((id) => ({ id, json: '"{}"' })) }
})) {
  t.test(`${name} is a coded error`, async (t) => {
    const store = customStore(Object.assign(new Database(), fault))
    const limiter = createLimiter({ name: 'test', ...perMinute(1), store })
    await t.rejects(limiter.acquire('key'), { code: 'FST_RATE_STORE_MISCONFIGURED', message: /decide needs/ })
  })
}

t.test('a backend that may run no batch is a coded error', async (t) => {
  t.throws(() => remoteStore({ run() {}, maxBatches: 0 }), { code: 'FST_RATE_INVALID_OPTION' })
})

t.test('a store with the methods of 0.1.0 is a coded error', async (t) => {
  const store = { shared: true, take() {}, peek() {}, amend() {}, watch() {} }
  t.throws(() => createLimiter({ ...perMinute(1), store }), {
    code: 'FST_RATE_INVALID_OPTION',
    message: /store must be/
  })
})
