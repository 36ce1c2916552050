import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { createLimiter, memoryStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { fakeClock, turn } from '../helpers/stores.js'

setFlagsFromString('--expose-gc')
const gc = runInNewContext('gc')

t.test('a store keeps nothing of closed limiters that once had waiters', async (t) => {
  const clock = fakeClock(t)
  const store = memoryStore()
  let made = 0
  const heapAfter = async (count) => {
    for (const end = made + count; made < end; made++) {
      const name = `tenant ${made}`
      const limiter = createLimiter({ name, algorithm: 'concurrency', max: 1, queue: { limit: 1 }, store })
      const first = limiter.acquireSync('key')
      const second = limiter.acquire('key')
      first.release()
      await second.then((lease) => lease.release())
      await limiter.close()
    }
    clock.tick(5000)
    await turn()
    gc()
    return process.memoryUsage().heapUsed
  }
  const before = await heapAfter(2000)
  const bytesEach = ((await heapAfter(10_000)) - before) / 10_000
  t.ok(bytesEach < 100, `${bytesEach} bytes`)
})
