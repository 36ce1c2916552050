import compress from '@fastify/compress'
import t from 'tap'
import { build, limited, ok, perMinute, statuses } from '../helpers/app.js'
import { onBothStoresInRealTime } from '../helpers/real-time.js'
import { fetchStatuses, listen, post } from '../helpers/sockets.js'
import { gate, times, until } from '../helpers/stores.js'

const test = await onBothStoresInRealTime(t)
const LARGE = 'x'.repeat(100_000)

for (const withCompress of [true, false]) {
  const beside = withCompress ? '@fastify/compress' : 'a preHandler'
  await test(`an app without users parses no refused body, beside ${beside}`, async (t, { store }) => {
    const app = await build(t, { store, global: perMinute(1) })
    if (withCompress) await app.register(compress)
    const runs = { parser: 0, hook: 0 }
    app.addContentTypeParser('text/csv', { parseAs: 'string' }, async () => ++runs.parser)
    const preHandler = async () => {
      runs.hook++
    }
    app.post('/', withCompress ? {} : { preHandler }, ok)
    const upload = { method: 'POST', headers: { 'content-type': 'text/csv' }, payload: LARGE }
    t.same(await statuses(app, Array(10).fill(upload)), [200, ...Array(9).fill(429)])
    t.same(runs, { parser: 1, hook: withCompress ? 0 : 1 })
  })
}

await test('stalled uploads get a 408 after maxHold, and their permits return', async (t, { store }) => {
  const pool = { algorithm: 'concurrency', max: 2, partitionBy: 'none', maxHold: 100 }
  const app = await build(t, { store, policies: { pool }, global: 'pool' })
  let handled = 0
  app.post('/', async () => ++handled)
  const { url, send } = await listen(t, app)
  const stalled = times(2, () => send(post(10, 'x')))
  await Promise.all(stalled.map((socket) => socket.ended))
  for (const { received } of stalled) t.match(received, /^HTTP\/1.1 408.*FST_RATE_UPLOAD_TIMEOUT/s)
  await until(async () => (await app.rateLimits.limiter('pool').peek()).remaining === 2)
  t.equal(handled, 0)
  t.same(await fetchStatuses(url, 1, { method: 'POST', body: 'whole' }), [200])
})

await test('a queued POST of 100 KB whose client leaves spends nothing, and is not handled', async (t, { store }) => {
  const slot = { algorithm: 'concurrency', max: 1, partitionBy: 'none', queue: { limit: 5 } }
  const app = await build(t, { store, policies: { slot, rate: perMinute(9, { partitionBy: 'none' }) } })
  const first = gate()
  let handled = 0
  app.post('/', limited(['slot', 'rate']), async () => {
    handled++
    return first.opened
  })
  const { url, send } = await listen(t, app)
  const holder = fetchStatuses(url, 1, { method: 'POST', body: 'first' })
  await until(() => handled === 1)
  const leaver = send(post(LARGE.length, LARGE))
  await until(() => app.rateLimits.stats().slot.queued === 1 && leaver.writableLength === 0)
  leaver.destroy()
  await leaver.ended
  first.open('ok')
  await holder
  // This one waits behind the one that left.
  await fetchStatuses(url, 1, { method: 'POST', body: 'last' })
  t.equal(handled, 2)
  t.equal((await app.rateLimits.limiter('rate').peek()).remaining, 7)
})
