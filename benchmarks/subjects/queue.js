// The cost per waiter of joining a queue, being served from it, and leaving it.
import { createLimiter } from 'fastify-rate-policies/core'

export default function create({ waiters }) {
  const perWaiter = async (action) => {
    const start = performance.now()
    await action()
    return ((performance.now() - start) * 1e6) / waiters
  }
  return async () => {
    const limiter = createLimiter({ algorithm: 'concurrency', max: 1, queue: { limit: waiters } })
    const fill = (options) =>
      Array.from({ length: waiters }, () =>
        limiter.acquire('key', options).then(
          (lease) => lease.release(),
          () => {}
        )
      )
    const first = limiter.acquireSync('key')
    let calls
    const join = await perWaiter(() => {
      calls = fill()
    })
    const serve = await perWaiter(() => first.release() ?? Promise.all(calls))
    const controller = new AbortController()
    limiter.acquireSync('key')
    calls = fill({ signal: controller.signal })
    const cancel = await perWaiter(() => controller.abort() ?? Promise.all(calls))
    return { join, serve, cancel }
  }
}
