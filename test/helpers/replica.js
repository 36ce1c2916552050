// Another process on the same store. Imported, it starts one; started, it does what its parent asks.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'
import { createLimiter, createThrottle } from 'fastify-rate-policies/core'
import { openStore } from './open-store.js'

const FILE = fileURLToPath(import.meta.url)

export async function startReplica(t, url, storeOptions = { timeout: '5s' }, execPath = process.execPath) {
  const child = fork(FILE, [url, JSON.stringify(storeOptions)], {
    execPath,
    execArgv: ['--no-warnings'],
    env: { PATH: process.env.PATH }
  })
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
  const { store } = await openStore(process.argv[2], JSON.parse(process.argv[3]))
  const many = (count, make) => Promise.all(Array.from({ length: count }, make))
  const tasks = {
    async acquire(options, count) {
      const limiter = createLimiter({ ...options, store })
      return (await many(count, () => limiter.acquire('key'))).filter(({ allowed }) => allowed).length
    },
    async acquireKeys(options, keys) {
      const limiter = createLimiter({ ...options, store })
      return (await Promise.all(keys.map((key) => limiter.acquire(key)))).filter(({ allowed }) => allowed).length
    },
    /** Stops dead inside its next transaction, when the states are read and not yet written. */
    hangInTransaction(options) {
      const limiter = createLimiter({ ...options, store })
      const { parse } = JSON
      JSON.parse = (text) => {
        if (!String(text).startsWith('[1,')) return parse(text)
        process.send('hanging')
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)
      }
      return limiter.acquire('key')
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
  process.send('ready')
}
