// Prints whether a caller's async context outlives it. A process of its own, away from tap's async hooks.
import { AsyncLocalStorage } from 'node:async_hooks'
import { createLimiter } from 'fastify-rate-policies/core'

const storage = new AsyncLocalStorage()
const limiter = createLimiter({ max: 1, timeWindow: '10s', queue: { limit: 2 } })
const controller = new AbortController()
const contextOf = (action) =>
  storage.run({}, () => {
    action()
    return new WeakRef(storage.getStore())
  })

// This caller starts the store's sweeper and the line's timer, which both outlive it.
const waiter = contextOf(() => {
  limiter.acquireSync('key')
  limiter.acquire('key', { signal: controller.signal }).catch(() => {})
})
const plainTimer = contextOf(() => setTimeout(() => {}, 10_000).unref())
limiter.acquire('key')
controller.abort('bored')
await new Promise(setImmediate)
globalThis.gc()

const { queued } = limiter.stats()
console.log(
  JSON.stringify({ waiter: waiter.deref() !== undefined, plainTimer: plainTimer.deref() !== undefined, queued })
)
await limiter.close()
