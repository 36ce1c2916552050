import t from 'tap'
import { as, build, ok, signIn } from '../helpers/app.js'

const poolOfOne = (more) => ({ algorithm: 'adaptive', max: 1, queue: { maxWait: 20 }, ...more })

async function fill(app) {
  await app.ready()
  await app.rateLimits.limiter('pool').acquire({ user: 'holder' })
}

async function statusOf(app, user) {
  return (await app.inject(as(user, { url: '/' }))).statusCode
}

t.test('a weight that fails before an unannounced sign-in gets another try', async (t) => {
  const app = await build(t, { global: { algorithm: 'adaptive', weight: ({ user }) => user.id.length } })
  app.addHook('preHandler', signIn).get('/', ok)
  t.equal(await statusOf(app, 'ann'), 200)
})

t.test('a weight that still fails after the last hook fails the request', async (t) => {
  const app = await build(t, { global: { algorithm: 'adaptive', weight: ({ user }) => user.id.length } })
  app.addHook('preHandler', async () => {}).get('/', ok)
  t.equal(await statusOf(app, 'ann'), 500)
})

t.test('a pool that is picked after an unannounced sign-in is asked', async (t) => {
  const app = await build(t, { policies: { pool: poolOfOne() }, global: ({ user }) => (user ? 'pool' : []) })
  app.addHook('preHandler', signIn).get('/', ok)
  await fill(app)
  t.equal(await statusOf(app, 'ann'), 503)
})

t.test('a request that was admitted before its sign-in takes no second place', async (t) => {
  const app = await build(t, { policies: { pool: poolOfOne() }, global: 'pool' })
  app.addHook('preHandler', signIn).get('/', ok)
  t.equal(await statusOf(app, 'ann'), 200)
})

t.test('a user whom allowList exempts after a late sign-in passes a full pool', async (t) => {
  const allowList = ({ user }) => user?.id === 'admin'
  const app = await build(t, { policies: { pool: poolOfOne() }, global: 'pool', allowList })
  app.decorateRequest('user', null).addHook('preHandler', signIn).get('/', ok)
  await fill(app)
  t.same([await statusOf(app, 'admin'), await statusOf(app, 'ann')], [200, 503])
})
