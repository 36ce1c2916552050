import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { promisify } from 'node:util'
import t from 'tap'
import { buildProvider } from '../../examples/document-sync/mock-provider.js'
import { buildService } from '../../examples/document-sync/service.js'
import { isSigned, sign } from '../../examples/document-sync/signature.js'
import { realRedis, times, until } from '../helpers/stores.js'

async function serve(t, file, env) {
  const child = spawn(process.execPath, [file], { env: { PORT: '0', ...env }, stdio: ['ignore', 'pipe', 'inherit'] })
  t.teardown(() => child.kill('SIGKILL'))
  return /http:\S+\d/.exec(await once(child.stdout, 'data'))[0]
}

async function twelveCalls(urls) {
  const statuses = []
  for (let call = 0; call < 12; call++) statuses.push((await fetch(urls[call % urls.length])).status)
  return statuses
}
const TEN_ALLOWED = [...Array(10).fill(200), 429, 429]

await t.test('the basic example allows 10 a minute', async (t) => {
  t.same(await twelveCalls([await serve(t, 'examples/basic.js')]), TEN_ALLOWED)
})

await t.test('two copies of the basic example share their limit on Redis', async (t) => {
  const { server } = await realRedis(t)
  const urls = await Promise.all(times(2, () => serve(t, 'examples/basic.js', { REDIS_URL: server.url })))
  t.same(await twelveCalls(urls), TEN_ALLOWED)
})

await t.test('the demo has a page on which its noisy tenant is the busiest', async (t) => {
  const url = await serve(t, 'examples/demo.js')
  const busiest = async () => (await (await fetch(`${url}/limits/api/policy?name=api`)).json()).busiest[0]
  await until(async () => (await busiest())?.allowed > 10)
  t.same((await busiest()).key, { user: 'noisy-corp' })
})

await t.test('Prometheus can scrape the metrics', async (t) => {
  const url = await serve(t, 'examples/prometheus.js')
  await fetch(url)
  t.match(
    await (await fetch(`${url}/metrics`)).text(),
    /^rate_limit_requests_total\{policy="api",result="allowed".*\} 1$/m
  )
})

await t.test('the document sync example runs', async (t) => {
  const { stdout } = await promisify(execFile)(process.execPath, ['examples/document-sync/index.js'], { env: {} })
  t.match(stdout, /200 {"accepted":true}\n.*200 {"duplicate":true}\n.*401 \n.*81 calls and refused 0/)
})

await t.test('an urgent call goes before a waiting reconciliation, and its webhook does not wait', async (t) => {
  const provider = buildProvider({ max: 2, windowMs: 300 })
  const providerUrl = await provider.listen({ host: '127.0.0.1', port: 0 })
  const service = await buildService({ providerUrl, secret: 'secret', limit: { max: 1, timeWindow: 300 } })
  t.teardown(() => Promise.all([service.close(), provider.close()]))
  await service.ready()
  const throttle = service.rateLimits.throttle('provider')
  await throttle.pause(500)
  const reconciled = service.reconcile(['a', 'b'])
  await until(() => throttle.stats().queued === 1)
  const body = JSON.stringify({ event: { id: 1 }, data: { documentId: 'urgent' } })
  const headers = { 'content-type': 'application/json', 'x-boldsign-signature': sign('secret', body) }
  t.has(await service.inject({ method: 'POST', url: '/webhook', headers, body }), {
    headers: { 'x-ratelimit-limit': '6000' }
  })
  t.same(provider.seen.documents, [])
  await reconciled
  t.same(provider.seen, { documents: ['urgent', 'a', 'b'], refused: 0 })
  t.same((await service.inject('/documents/urgent')).json(), { status: 'Completed' })
})

const now = Math.floor(Date.now() / 1000)

await t.test('a webhook is signed if its second signature matches', async (t) => {
  t.ok(isSigned('new', 'body', `${sign('old', 'body', now)}, s1=${sign('new', 'body', now).split('s0=')[1]}`))
})

const BAD_SIGNATURES = {
  'is older than 300 s': sign('new', 'body', now - 400),
  'is for another body': sign('new', 'other'),
  'is malformed': `t=${now}, s0=abc`,
  'is missing': undefined
}
for (const [fault, header] of Object.entries(BAD_SIGNATURES)) {
  await t.test(`a webhook is not signed if its signature ${fault}`, async (t) => {
    t.notOk(isSigned('new', 'body', header))
  })
}
