import { setTimeout as sleep } from 'node:timers/promises'
import Bottleneck from 'bottleneck'
import { createThrottle } from 'fastify-rate-policies/core'
import pThrottle from 'p-throttle'

/** Each returns a function that runs a job under `max` calls per `windowMs`. */
const libraries = {
  ours(max, windowMs) {
    const throttle = createThrottle({ limits: [{ max, timeWindow: windowMs }], queue: { limit: 100_000 } })
    return (job) => throttle.schedule(job)
  },
  bottleneck(max, windowMs) {
    // Even spacing is its closest to a sliding window. A reservoir lets twice the limit through.
    const limiter = new Bottleneck({ minTime: Math.floor(windowMs / max) })
    return (job) => limiter.schedule(job)
  },
  'p-throttle (strict)': (limit, interval) => pThrottle({ limit, interval, strict: true })((job) => job())
}

const many = (count, make) => Promise.all(Array.from({ length: count }, make))

const tasks = {
  async cost(library, { jobs, max }) {
    const schedule = libraries[library](max, 10)
    const before = process.cpuUsage()
    await many(jobs, () => schedule(async () => 1))
    const { user, system } = process.cpuUsage(before)
    return { us: (user + system) / jobs }
  },

  async send(library, { url, scenario }) {
    const schedule = libraries[library](50, 1000)
    const send = (count) =>
      many(count, () =>
        schedule(async () => {
          const response = await fetch(url)
          await response.text()
          return response
        })
      )
    if (scenario === 'idle') await send(1).then(() => sleep(900))
    if (scenario === 'stall') setTimeout(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500), 900)
    await send(scenario === 'backlog' ? 400 : 200)
    return {}
  }
}

export default ({ library }) =>
  (task, args) =>
    tasks[task](library, args)
