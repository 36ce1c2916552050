import { createLimiter } from 'fastify-rate-policies/core'
import t from 'tap'
import { build, statuses } from '../helpers/app.js'
import { onEveryStore, times } from '../helpers/stores.js'

const test = await onEveryStore(t)
const make = (store, options) => createLimiter({ name: 'test', max: 1, timeWindow: '1s', store, ...options })
const reasons = async (limiter, count) =>
  (await Promise.all(times(count, () => limiter.acquire('key')))).map(({ reason }) => reason)
const offend = async (limiter) => (await limiter.acquire('key')) && (await limiter.acquire('key')).retryAfterMs

for (const algorithm of ['fixed-window', 'sliding-window', 'token-bucket']) {
  await test(`${algorithm}: \`after\` refusals are tolerated first`, async (t, { store }) => {
    const limiter = make(store, { algorithm, block: { for: '1m', after: '2' } })
    t.same(await reasons(limiter, 5), [undefined, 'limit', 'limit', 'blocked', 'blocked'])
  })

  await test(`${algorithm}: refusals in an earlier window do not count`, async (t, { store, clock }) => {
    const limiter = make(store, { algorithm, block: { for: '1m', after: 2 } })
    await reasons(limiter, 3)
    clock.jump(1000)
    t.same(await reasons(limiter, 3), [undefined, 'limit', 'limit'])
  })

  await test(`${algorithm}: repeat offences climb the list, and stay at its top`, async (t, { store, clock }) => {
    const limiter = make(store, { algorithm, block: { for: ['10s', '1m'] } })
    const waits = []
    for (let offence = 0; offence < 3; offence++) {
      waits.push(await offend(limiter))
      clock.jump(waits.at(-1) + 59_999)
    }
    t.same(waits, [10_000, 60_000, 60_000])
  })
}

await test('a caller who stays clean for the longest entry starts again', async (t, { store, clock }) => {
  const limiter = make(store, { block: { for: ['10s', '1m'] } })
  clock.jump((await offend(limiter)) + 60_000)
  t.equal(await offend(limiter), 10_000)
})

await test('refusals one at a time are counted too', async (t, { store }) => {
  const limiter = make(store, { block: { for: '1m', after: 2 } })
  for (let call = 0; call < 3; call++) await limiter.acquire('key')
  t.has(await limiter.acquire('key'), { reason: 'blocked' })
})

await test('with a queue, `after` counts its overflows', async (t, { store }) => {
  const limiter = make(store, { block: { for: '1m', after: 1 }, queue: { limit: 0 } })
  await limiter.acquire('key')
  t.has(await limiter.acquire('key'), { reason: 'queue-full', retryAfterMs: 1000 })
  t.has(await limiter.acquire('key'), { retryAfterMs: 60_000 })
})

await test('failed logins climb the list', async (t, { store, clock, advance }) => {
  const app = await build(t, {
    store,
    global: { max: 1, timeWindow: '1s', count: 'failed', block: { for: ['10s', '1m'] } }
  })
  app.get('/', async (_request, reply) => reply.code(401).send())
  await statuses(app, 1)
  await advance()
  clock.jump(10_000)
  await statuses(app, 1)
  t.has((await app.inject('/')).headers, { 'retry-after': '60' })
})

t.test('a block that is written wrongly is a coded error', async (t) => {
  for (const block of [{}, { for: [] }, { for: ['1m', 'soon'] }, { for: '1m', after: -1 }, ['1m']]) {
    t.throws(() => make(undefined, { block }), { code: 'FST_RATE_INVALID_OPTION', message: /block/ })
  }
})
