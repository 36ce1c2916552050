// Judged by what a provider on loopback sees, and so on real time.
import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { Readable } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { createThrottle } from 'fastify-rate-policies/core'
import t from 'tap'
import { peak, startProvider } from '../helpers/provider.js'
import { startReplica } from '../helpers/replica.js'
import { realRedis, times, until } from '../helpers/stores.js'

const limits = [{ max: 50, timeWindow: '1s' }]
const stall = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms)
const refuseFirst = (seconds) => (response, count) => count === 1 && response.writeHead(429, { 'retry-after': seconds })

async function provide(t, options) {
  const provider = await startProvider(options)
  t.teardown(provider.close)
  return provider
}

function uneven() {
  let calls = 0
  return () => (++calls <= 50 ? 60 + ((calls * 37) % 90) : 0)
}

const backlogs = {
  'a backlog, with uneven delays': (send) => send(120),
  'a backlog after 900 ms idle': async (send) => {
    await send(1)
    await sleep(900)
    await send(119)
  },
  'a stall between the start and the wire': async (send) => {
    const sent = send(120)
    stall(1200)
    await sent
  }
}
for (const [name, run] of Object.entries(backlogs)) {
  await t.test(`the provider sees no more than the limit from ${name}`, async (t) => {
    const provider = await provide(t, { delayMs: name.includes('uneven') ? uneven() : undefined })
    const { fetch } = createThrottle({ limits, deliveryTime: '900ms' })
    await run((count) => Promise.all(times(count, async () => (await fetch(provider.url)).text())))
    t.equal(provider.arrivals.length, 120)
    t.ok(peak(provider.arrivals, 1000) <= 50)
  })
}

await t.test('three processes on Redis keep to the limit through a 429 and a frozen Redis', async (t) => {
  const { server } = await realRedis(t)
  const provider = await provide(t, {
    delayMs: uneven(),
    answer: (response, count) => count === 50 && response.writeHead(429, { 'retry-after': 2 })
  })
  const replicas = await Promise.all(times(3, () => startReplica(t, server.url, {})))
  const done = Promise.all(
    replicas.map((replica) => replica.run('fetch', { name: 'provider', limits, deliveryTime: '5s' }, provider.url, 50))
  )
  await until(() => provider.arrivals.length === 100)
  server.freeze()
  await sleep(1500)
  t.equal(provider.arrivals.length, 100, 'nothing is sent on a guess')
  server.thaw()
  t.same((await done).flat(), Array(150).fill(200))
  t.ok(provider.arrivals[50] - provider.arrivals[49] >= 2000)
  t.ok(peak(provider.arrivals, 1000) <= 50)
})

await t.test('three processes on Redis keep to the limit after 900 ms idle, with a 500 ms stall in one', async (t) => {
  const { server } = await realRedis(t)
  const provider = await provide(t, { delayMs: uneven() })
  const replicas = await Promise.all(times(3, () => startReplica(t, server.url)))
  const options = { name: 'provider', limits, deliveryTime: '900ms' }
  await replicas[0].run('fetch', options, provider.url, 1)
  await sleep(900)
  await Promise.all(replicas.map((replica, index) => replica.run('fetch', options, provider.url, 40, index ? 0 : 500)))
  t.equal(provider.arrivals.length, 121)
  t.ok(peak(provider.arrivals, 1000) <= 50)
})

for (const [name, body] of Object.entries({
  'a web stream': () => new Blob(['body']).stream(),
  'a Node stream': () => Readable.from(['body'])
})) {
  await t.test(`a call whose body is ${name} is not retried`, async (t) => {
    const provider = await provide(t, { answer: refuseFirst(0) })
    const init = { method: 'POST', body: body(), duplex: 'half' }
    t.equal((await createThrottle({ limits }).fetch(provider.url, init)).status, 429)
    t.same(provider.bodies, ['body'])
  })
}

for (const [name, argsFor] of Object.entries({
  text: (url) => [url, { method: 'POST', body: 'body' }],
  'a Request': (url) => [new Request(url, { method: 'POST', body: 'body' })]
})) {
  await t.test(`a retry sends the body of ${name} again, and its response is returned`, async (t) => {
    const provider = await provide(t, { answer: refuseFirst(0) })
    t.equal((await createThrottle({ limits }).fetch(...argsFor(provider.url))).status, 200)
    t.same(provider.bodies, ['body', 'body'])
  })
}

await t.test('a discarded response frees its connection, and the last one is returned', async (t) => {
  let closed
  const answer = (response, count) => {
    response.writeHead(429, { 'retry-after': 0 }).write('slow down ')
    response.isEndless = count === 1
    closed ??= once(response, 'close')
  }
  const provider = await provide(t, { answer })
  t.equal(await (await createThrottle({ limits, retries: 1 }).fetch(provider.url)).text(), 'slow down ok')
  await t.resolves(closed)
})

await t.test('a concurrency permit lasts until the body has arrived, read or not', async (t) => {
  let [open, most] = [0, 0]
  const answer = (response) => {
    most = Math.max(most, ++open)
    response.isEndless = true
    response.write('slow ')
    setTimeout(() => open-- && response.end('body'), 30)
  }
  const provider = await provide(t, { answer })
  const { fetch } = createThrottle({ limits: [{ algorithm: 'concurrency', max: 2 }] })
  const [response] = await Promise.all(times(8, () => fetch(provider.url)))
  t.same([most, response.url, await response.text()], [2, `${provider.url}/`, 'slow body'])
})

await t.test("a cost in fetch's init is an error that points to the third argument", async (t) => {
  const { url } = await provide(t)
  await t.rejects(createThrottle({ limits }).fetch(url, { cost: 2 }), { message: /third argument/ })
})

await t.test("fetch's own signal ends the wait", async (t) => {
  const { url } = await provide(t)
  const throttle = createThrottle({ limits })
  await throttle.pause('1h')
  const controller = new AbortController()
  const { signal } = controller
  const calls = [throttle.fetch(url, { signal }), throttle.fetch(new Request(url, { signal }))]
  controller.abort()
  await Promise.all(calls.map((call) => t.rejects(call, { name: 'AbortError' })))
})

await t.test("fetch takes a polyfill's signal, as Node's fetch does, whether or not the call waits", async (t) => {
  const provider = await provide(t)
  const throttle = createThrottle({ limits: [{ max: 1, timeWindow: 20 }] })
  const signal = Object.assign(new EventTarget(), { aborted: false })
  const responses = await Promise.all([1, 2].map(() => throttle.fetch(provider.url, { signal })))
  t.same(
    responses.map(({ status }) => status),
    [200, 200]
  )
})

await t.test('waiting calls keep the process alive, and close lets it exit', async (t) => {
  const program = `import { createThrottle } from 'fastify-rate-policies/core'
    const throttle = createThrottle({ limits: [{ max: 1, timeWindow: 50 }, { max: 2, timeWindow: '1h' }] })
    const calls = [1, 2, 3].map((n) => throttle.schedule(() => n).catch((error) => error.reason))
    await calls[1]
    await throttle.close()
    console.log((await Promise.all(calls)).join())`
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', program], { env: {} })
  t.equal(stdout, '1,2,closed\n')
})
