// Another process on the same Redis. Imported, it starts one; started, it does what its parent asks.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'
import { createLimiter, createThrottle, redisStore } from 'fastify-rate-policies/core'
import { Redis } from 'ioredis'

const FILE = fileURLToPath(import.meta.url)

export async function startReplica(t, url, storeOptions = { timeout: '5s' }) {
  const child = fork(FILE, [url, JSON.stringify(storeOptions)], { execArgv: [], env: { PATH: process.env.PATH } })
  t.teardown(() => child.kill('SIGKILL'))
  await once(child, 'message')
  return {
    kill: () => child.kill('SIGKILL'),
    async run(task, ...args) {
      child.send([task, args])
      return (await once(child, 'message'))[0]
    }
  }
}

if (process.argv[1] === FILE) {
  const client = new Redis(process.argv[2]).on('error', () => {})
  const store = redisStore(client, JSON.parse(process.argv[3]))
  const many = (count, make) => Promise.all(Array.from({ length: count }, make))
  const tasks = {
    async acquire(options, count) {
      const limiter = createLimiter({ ...options, store })
      return (await many(count, () => limiter.acquire('key'))).filter(({ allowed }) => allowed).length
    },
    fetch(options, url, count, stallMs = 0) {
      const throttle = createThrottle({ ...options, store })
      if (stallMs > 0) setTimeout(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, stallMs), 5)
      return many(count, async () => {
        const response = await throttle.fetch(url)
        await response.text()
        return response.status
      })
    }
  }
  process.on('message', async ([task, args]) => process.send(await tasks[task](...args)))
  process.on('disconnect', () => process.exit())
  await client.ping()
  process.send('ready')
}
