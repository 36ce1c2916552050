import 'reflect-metadata'
import { Controller, Get, Logger, Module, UnauthorizedException } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import { FastifyAdapter } from '@nestjs/platform-fastify'
import rateLimitPlugin from 'fastify-rate-policies'
import t from 'tap'
import { as, perMinute, responses, statuses } from '../helpers/app.js'
import { onBothStoresInRealTime } from '../helpers/real-time.js'
import { onStore, runRecipe } from '../helpers/recipes.js'

const test = await onBothStoresInRealTime(t)
Logger.overrideLogger(false)

// JavaScript has no decorators, so they are called by hand.
class Home {
  index() {
    return 'ok'
  }
}
Get()(Home.prototype, 'index', Object.getOwnPropertyDescriptor(Home.prototype, 'index'))
Controller()(Home)
class AppModule {}
Module({ controllers: [Home] })(AppModule)

class AuthGuard {
  canActivate(context) {
    const request = context.switchToHttp().getRequest()
    if (!request.headers['x-user']) throw new UnauthorizedException()
    request.user = { id: request.headers['x-user'] }
    return true
  }
}

async function fromRecipe(t, store) {
  const given = { AppModule, AuthGuard, rateLimitPlugin: onStore(rateLimitPlugin, store) }
  const { nest } = await runRecipe(t, 'NestJS guards', given)
  t.teardown(() => nest.close())
  return nest.getHttpAdapter().getInstance()
}

await test('authentication in a guard alone counts by address, which is said once', async (t, { store }) => {
  const logs = []
  const logger = { level: 'warn', stream: { write: (line) => logs.push(JSON.parse(line)) } }
  const nest = await NestFactory.create(AppModule, new FastifyAdapter({ logger }))
  t.teardown(() => nest.close())
  await nest.register(rateLimitPlugin, { store, global: perMinute(2) })
  await nest.useGlobalGuards(new AuthGuard()).init()
  t.same(await statuses(nest, [as('ann'), as('bob'), as('cy')]), [200, 200, 429])
  t.equal(logs.length, 1)
  t.match(logs[0], { code: 'FST_RATE_LATE_IDENTITY', msg: /checkRateLimit/ })
})

await test('the recipe gives each user a quota', async (t, { store }) => {
  const app = await fromRecipe(t, store)
  await app.rateLimits.limiter('user').acquire({ user: 'ann' }, { cost: 99 })
  const [last, refusal, other] = await responses(app, [as('ann'), as('ann'), as('bob')])
  t.same([last.statusCode, refusal.statusCode, other.statusCode], [200, 429, 200])
  t.match(refusal.headers, { 'retry-after': /^\d+$/, 'x-ratelimit-limit': /^100$/ })
  t.equal(other.headers['x-ratelimit-remaining'], '99')
})

await test("the recipe counts the guard's 401s", async (t, { store }) => {
  const [, second] = await responses(await fromRecipe(t, store), 2)
  t.same([second.statusCode, second.headers['x-ratelimit-remaining']], [401, '998'])
})
