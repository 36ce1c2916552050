import { createLimiter, decide, remoteStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { fakeClock, turn } from '../helpers/stores.js'

t.test('close waits until the permit that a waiter was just getting is given back', async (t) => {
  const clock = fakeClock(t)
  const advance = async (ms) => {
    for (let passed = 0; passed < ms; passed++) {
      await turn()
      await clock.tickAsync(1)
    }
  }
  const states = new Map()
  const run = (operations) => {
    const results = decide(states, operations, Date.now())
    return new Promise((resolve) => setTimeout(resolve, 5, results))
  }
  const store = remoteStore({ run })
  const limiter = createLimiter({ name: 'test', algorithm: 'concurrency', max: 1, queue: { limit: 1 }, store })
  const [first] = [limiter.acquire('key'), limiter.acquire('key')]
  await advance(20)
  const lease = await first
  lease.release()
  await advance(8)
  const held = () => [...states.values()][0].held
  t.equal(held(), 1, 'the store has granted it, and its answer is on the way')

  const heldWhenClosed = limiter.close().then(held)
  await advance(50)
  t.equal(await heldWhenClosed, 0)
})
