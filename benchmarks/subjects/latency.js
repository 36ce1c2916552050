// How long a caller waits for a decision from Redis.
import { setTimeout as sleep } from 'node:timers/promises'
import { connectRedis, keySequence } from './inputs.js'
import { libraries } from './limiter.js'

const ROUND_MS = 400
const WARM_UP_CALLS = 5000

/** Calls arrive on a schedule, whether or not the earlier ones have been answered. */
async function steadyArrivals(call, perSecond) {
  const calls = []
  const start = performance.now()
  for (let elapsedMs = 0; elapsedMs < ROUND_MS; elapsedMs = performance.now() - start) {
    while (calls.length <= (elapsedMs * perSecond) / 1000) calls.push(call())
    await sleep(1)
  }
  await Promise.all(calls)
}

/** Each caller asks again as soon as it has its answer. */
async function busyCallers(call, callers) {
  const end = performance.now() + ROUND_MS
  const keepCalling = async () => {
    while (performance.now() < end) await call()
  }
  await Promise.all(Array.from({ length: callers }, keepCalling))
}

export default async function create({ library, perSecond, callers, ...args }) {
  const decide = await libraries[library]({ client: await connectRedis(args) })
  const nextKey = keySequence({})
  await Promise.all(Array.from({ length: WARM_UP_CALLS }, () => decide(nextKey())))

  return async () => {
    const waits = []
    async function timedCall() {
      const start = performance.now()
      const { reason } = await decide(nextKey())
      waits.push(performance.now() - start)
      if (reason !== undefined) throw new Error(`Unexpected answer: ${reason}`)
    }
    await (callers ? busyCallers(timedCall, callers) : steadyArrivals(timedCall, perSecond))
    return { medianMs: waits.sort((a, b) => a - b)[waits.length >> 1] }
  }
}
