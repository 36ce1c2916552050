import Fastify from 'fastify'
import rateLimitPlugin from 'fastify-rate-policies'
import t from 'tap'
import { as, build, limited, ok, perMinute, signIn, statuses } from '../helpers/app.js'
import { turn } from '../helpers/stores.js'

const codesOf = (lines) => lines.map(({ code }) => code)
const forwarded = { headers: { 'x-forwarded-for': '192.0.2.7' } }

const keyOf = (app, name) => Object.getOwnPropertySymbols(app).find(({ description }) => description === name)
const contextOf = (app) => app[keyOf(app, 'fastify.404ContextKey')]
const LAYOUTS = {
  'keeps its hooks in another form': (app) => Object.assign(contextOf(app), { preHandler: new Set() }),
  'keeps the route of a request elsewhere': (app) => Object.assign(contextOf(app), { Request: class {} }),
  'keeps the headers of a reply elsewhere': (app) => Object.assign(contextOf(app), { Reply: class {} })
}
for (const [name, change] of Object.entries(LAYOUTS)) {
  t.test(`a Fastify that ${name} stops start-up`, async (t) => {
    const app = Fastify()
    await app.after()
    change(app)
    await t.rejects(async () => app.register(rateLimitPlugin, perMinute(1)), { code: 'FST_RATE_UNSUPPORTED_FASTIFY' })
  })
}

t.test('a plugin that limits nothing says so once', async (t) => {
  const app = (await build(t)).get('/', ok)
  await statuses(app, 3)
  t.same(codesOf(app.logs), ['FST_RATE_NO_LIMITS'])
})

t.test('one limited route is reason to say nothing', async (t) => {
  const app = await build(t)
  await app.get('/', limited(perMinute(1)), ok).ready()
  t.same(app.logs, [])
})

const MISTAKES = {
  FST_RATE_NO_LIMITS: { options: {}, request: '/' },
  FST_RATE_UNTRUSTED_PROXY: { options: perMinute(9), request: forwarded },
  FST_RATE_LATE_IDENTITY: { options: perMinute(9), request: as('ann') }
}
for (const [code, { options, request }] of Object.entries(MISTAKES)) {
  t.test(`without a logger, ${code} is one process warning`, async (t) => {
    const warnings = t.capture(process, 'emitWarning')
    const app = await build(t, options, { logger: false })
    app.get('/', (request) => signIn(request).then(ok))
    await statuses(app, [request, request])
    await turn()
    t.match(
      warnings()
        .map(({ args }) => JSON.stringify(args))
        .join('\n'),
      new RegExp(`^.*"${code}".*$`)
    )
  })
}

t.test('a numeric trustProxy is reported only if this Fastify ignores it', async (t) => {
  const app = (await build(t, perMinute(9), { trustProxy: 1 })).get('/', async (request) => request.ip)
  const { body } = await app.inject({ url: '/', ...forwarded })
  t.same(codesOf(app.logs), body === '192.0.2.7' ? [] : ['FST_RATE_UNTRUSTED_PROXY'])
})
