import express from '@fastify/express'
import middie from '@fastify/middie'
import rateLimitPlugin from 'fastify-rate-policies'
import t from 'tap'
import { as, bareApp, ok, perMinute } from '../helpers/app.js'
import { onBothStoresInRealTime } from '../helpers/real-time.js'
import { fetchStatuses, listen } from '../helpers/sockets.js'

const test = await onBothStoresInRealTime(t)

for (const [name, middleware] of Object.entries({ '@fastify/express': express, '@fastify/middie': middie })) {
  for (const order of ['before', 'after']) {
    const setUp = async (t, store) => {
      const app = bareApp(t)
      if (order === 'before') await app.register(middleware)
      await app.register(rateLimitPlugin, { store, global: perMinute(2) })
      if (order === 'after') await app.register(middleware)
      return app
    }
    const title = `${name} ${order} the plugin`

    await test(`${title}: what it serves is limited`, async (t, { store }) => {
      const app = await setUp(t, store)
      let served = 0
      app.use('/legacy', (_request, response) => response.end(`${++served}`))
      const { url } = await listen(t, app)
      t.same(await fetchStatuses(`${url}/legacy`, 4), [200, 200, 429, 429])
      t.equal(served, 2)
    })

    await test(`${title}: its answers have the quota headers`, async (t, { store }) => {
      const app = await setUp(t, store)
      app.use((_request, response) => response.end('ok'))
      const { url } = await listen(t, app)
      t.equal((await fetch(url)).headers.get('x-ratelimit-remaining'), '1')
    })

    await test(`${title}: a user who signs in behind it has a quota of her own`, async (t, { store }) => {
      const app = await setUp(t, store)
      app.decorateRequest('user', null)
      app.use((_request, _response, next) => next())
      app.addHook('preHandler', async (request) => {
        request.user = request.headers['x-user']
      })
      app.get('/', ok)
      const { url } = await listen(t, app)
      t.same(await fetchStatuses(url, 3), [200, 200, 429])
      t.same(await fetchStatuses(url, 3, as('ann')), [200, 200, 429])
    })

    await test(`${title}: its 401s on a route of an app with users are limited`, async (t, { store }) => {
      const app = await setUp(t, store)
      app.decorateRequest('user', null)
      app.use((_request, response) => response.writeHead(401).end())
      app.get('/', ok)
      const { url } = await listen(t, app)
      t.same(await fetchStatuses(url, 3), [401, 401, 429])
    })
  }
}
