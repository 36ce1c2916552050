// One-use keys fill a memory store many times over, while steady callers must get exactly their limit.
import assert from 'node:assert/strict'
import { createLimiter, memoryStore } from 'fastify-rate-policies/core'
import { shapeOf } from '../subjects/inputs.js'

const MAX_KEYS = 20_000
const MAX = 50
const ROUNDS = 4 * MAX
const NEW_KEYS_PER_ROUND = 1000

export async function floodMemory() {
  const store = memoryStore({ maxKeys: MAX_KEYS })
  const flooded = createLimiter({ name: 'flooded', store, ...shapeOf('fixed-window', MAX) })
  // A single call uses up this one, so its keys look more worth keeping than those of a steady caller.
  const strict = createLimiter({ name: 'strict', store, ...shapeOf('fixed-window', 1) })
  const quiet = ['fixed-window', 'sliding-window', 'token-bucket', 'concurrency'].map((algorithm) =>
    createLimiter({ name: algorithm, store, ...shapeOf(algorithm, MAX) })
  )
  const limiters = [flooded, ...quiet]

  let newKeys = 0
  function flood(count) {
    for (const end = newKeys + count; newKeys < end; newKeys++) {
      const limiter = newKeys % 2 === 0 ? flooded : strict
      assert.ok(limiter.acquireSync(`once:${newKeys}`).allowed, 'a full store refused a newcomer')
    }
  }

  flood(2 * MAX_KEYS)
  const callers = limiters.flatMap((limiter) => ['ann', 'bob', 'cy'].map((key) => ({ limiter, key, admitted: 0 })))
  for (let round = 0; round < ROUNDS; round++) {
    for (const caller of callers) if (caller.limiter.acquireSync(caller.key).allowed) caller.admitted++
    flood(NEW_KEYS_PER_ROUND)
    await new Promise(setImmediate)
  }

  for (const { limiter, key, admitted } of callers) {
    const { policy } = await limiter.peek(key)
    assert.equal(admitted, MAX, `in a full store, ${policy} admitted ${admitted} of ${MAX}`)
  }
  const { keys, evicted } = store.stats()
  assert.ok(evicted > 0 && keys <= MAX_KEYS, `the store holds ${keys} keys, and has dropped ${evicted}`)
  await Promise.all([strict, ...limiters].map((limiter) => limiter.close()))
}
