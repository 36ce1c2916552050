import t from 'tap'
import { as, build, limited, ok, perMinute, responses, signIn, statuses } from '../helpers/app.js'
import { onBothStoresInRealTime } from '../helpers/real-time.js'
import { listen } from '../helpers/sockets.js'
import { gate, onEveryStore, times, until } from '../helpers/stores.js'

const test = await onEveryStore(t)
const testInRealTime = await onBothStoresInRealTime(t)

async function guarded(t, store, max, phase = 'onRequest') {
  const app = await build(t, { store, global: [perMinute(800), perMinute(max, { count: 'unauthenticated' })] })
  app.decorate('checks', 0).decorateRequest('user', null)
  app.addHook(phase, async (request, reply) => {
    app.checks++
    if (request.headers['x-user'] === 'forged') return reply.code(401).send()
    await signIn(request)
  })
  return app
}

for (const phase of ['onRequest', 'preHandler']) {
  await test(`the guard keeps guesses away from authentication in ${phase}`, async (t, { store }) => {
    const app = (await guarded(t, store, 2, phase)).get('/', ok)
    t.same(await statuses(app, Array(4).fill(as('forged'))), [401, 401, 429, 429])
    t.equal(app.checks, 2)
  })

  await test(`150 slow calls, signed in by ${phase}, pass a guard of 100`, async (t, { store, advance }) => {
    const slow = gate()
    let running = 0
    const app = (await guarded(t, store, 100, phase)).get('/', async () => {
      running++
      return slow.opened
    })
    await app.ready()
    const calls = times(150, () => statuses(app, [as('ann')]))
    await advance(1000)
    t.equal(running, 150)
    slow.open('ok')
    t.same((await Promise.all(calls)).flat(), Array(150).fill(200))
  })
}

await test('a hundred 404s lock nobody out', async (t, { store }) => {
  const app = (await guarded(t, store, 100)).get('/', ok)
  t.same(await statuses(app, Array(100).fill('/missing')), Array(100).fill(404))
  t.same(await statuses(app, [as('ann')]), [200])
})

await test('a 401 for a caller with a user is not counted', async (t, { store }) => {
  const app = (await guarded(t, store, 1)).get('/', (_request, reply) => reply.code(401).send())
  t.same(await statuses(app, [as('ann'), as('ann')]), [401, 401])
})

for (const count of ['unauthenticated', 'failed']) {
  await testInRealTime(`count: '${count}' ignores event streams that the client closes`, async (t, { store }) => {
    const app = await build(t, { store, global: perMinute(3, { count }) })
    app.get('/', (_request, reply) => {
      reply.raw.writeHead(200, { 'content-type': 'text/event-stream' }).write('data: hello\n\n')
    })
    const { send } = await listen(t, app)
    for (let index = 0; index < 6; index++) {
      const socket = send('GET / HTTP/1.1\r\nhost: a\r\n\r\n')
      await until(() => socket.received !== '')
      t.match(socket.received, /^HTTP\/1.1 200/)
      socket.destroy()
    }
  })
}

await testInRealTime('a guess whose client leaves before the 401 is counted', async (t, { store }) => {
  const app = await build(t, {
    store,
    policies: { guard: perMinute(1, { count: 'unauthenticated' }) },
    global: 'guard'
  })
  const [started, answered] = [gate(), gate()]
  app.get('/', (_request, reply) => {
    reply.raw.on('close', () => setImmediate(() => answered.open(void reply.code(401).send())))
    started.open()
  })
  const { send } = await listen(t, app)
  const socket = send('GET / HTTP/1.1\r\nhost: a\r\n\r\n')
  await started.opened
  socket.destroy()
  await answered.opened
  await t.resolves(until(async () => !(await app.rateLimits.limiter('guard').peek({ ip: '127.0.0.1' })).allowed, 2000))
})

/** Logins that take `checkMs` each, all sent at once. */
async function logIn(t, { store, advance }, { count, status, checkMs }) {
  const app = await build(t, { store })
  let checked = 0
  app.get('/', limited({ max: 5, timeWindow: '15m', count: 'failed', block: '1h' }), async (_request, reply) => {
    checked++
    await new Promise((resolve) => setTimeout(resolve, checkMs))
    return reply.code(status).send()
  })
  await app.ready()
  const calls = times(count, () => responses(app, 1))
  await advance(2 * checkMs + 4000)
  const all = (await Promise.all(calls)).flat()
  const waits = all.filter(({ statusCode }) => statusCode === 429).map(({ headers }) => headers['retry-after'])
  return { checked, waits }
}

await test('six correct logins at once all pass a limit of five failures', async (t, kit) => {
  t.same(await logIn(t, kit, { count: 6, status: 200, checkMs: 50 }), { checked: 6, waits: [] })
})

await test('of thirty wrong logins five are checked, and the rest are told of the block', async (t, kit) => {
  t.same(await logIn(t, kit, { count: 30, status: 401, checkMs: 50 }), { checked: 5, waits: Array(25).fill('3600') })
})

await test('a login is refused without Retry-After if the attempts ahead of it stay open', async (t, kit) => {
  t.strictSame(await logIn(t, kit, { count: 6, status: 200, checkMs: 5000 }), { checked: 5, waits: [undefined] })
})
