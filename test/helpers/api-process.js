// A server on a shared store, with admin routes. Imported, it starts one in another process.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'
import Fastify from 'fastify'
import rateLimitPlugin from 'fastify-rate-policies'
import { limited, ok, signIn } from './app.js'
import { PATIENT } from './limits.js'
import { openStore } from './open-store.js'

const FILE = fileURLToPath(import.meta.url)

export async function startApi(t, storeUrl) {
  const child = fork(FILE, [storeUrl], { execArgv: [], env: { PATH: process.env.PATH } })
  const kill = () => child.kill('SIGKILL')
  t.teardown(kill)
  const [url] = await once(child, 'message')
  return {
    kill,
    async get(policy, user) {
      const response = await fetch(`${url}/${policy}`, { headers: { 'x-user': user } })
      return { status: response.status, body: await response.text() }
    },
    /** Calls `top`, or a method of the policy's limiter. */
    async admin(policy, method, ...args) {
      const response = await fetch(`${url}/admin/${policy}/${method}`, { method: 'POST', body: JSON.stringify(args) })
      if (!response.ok) throw new Error(await response.text())
      return (await response.json()).result
    }
  }
}

if (process.argv[1] === FILE) {
  process.on('disconnect', () => process.exit())
  const policies = { api: { max: 2, timeWindow: '1h' }, monthly: { max: 4, timeWindow: '30d' } }
  const app = Fastify()
  await app.register(rateLimitPlugin, { store: (await openStore(process.argv[2], PATIENT)).store, policies })
  for (const name of Object.keys(policies)) app.get(`/${name}`, limited(name, { onRequest: signIn }), ok)
  app.post('/admin/:policy/:method', async ({ params: { policy, method }, body }) => {
    const { rateLimits } = app
    const args = JSON.parse(body)
    return {
      result: await (method === 'top' ? rateLimits.top(policy, ...args) : rateLimits.limiter(policy)[method](...args))
    }
  })
  process.send(await app.listen({ host: '127.0.0.1', port: 0 }))
}
