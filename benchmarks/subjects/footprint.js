// Bytes per key, its own text included, and the longest that the store holds the event loop.
import { PerformanceObserver } from 'node:perf_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { createLimiter, memoryStore } from 'fastify-rate-policies/core'
import { keyStyles, shapeOf } from './inputs.js'
import { libraries } from './limiter.js'

const KEYS = 1_000_000

async function bytes() {
  for (let pass = 0; pass < 3; pass++) await sleep(20, globalThis.gc())
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}

/** Calls `tick` until `isOver`. Returns the longest gap between ticks, with and without garbage collection. */
async function longestGap(tick, isOver) {
  const collections = []
  const observer = new PerformanceObserver((list) => collections.push(...list.getEntries()))
  observer.observe({ entryTypes: ['gc'] })
  const gaps = []
  for (let last = performance.now(); !isOver(); ) {
    tick()
    await new Promise(setImmediate)
    const now = performance.now()
    if (now - last > 0.5) gaps.push([last, now])
    last = now
  }
  await sleep(20)
  observer.disconnect()
  const collecting = (from, to) =>
    collections.reduce(
      (sum, { startTime, duration }) => (startTime >= from && startTime < to ? sum + duration : sum),
      0
    )
  return {
    pauseMs: Math.max(0, ...gaps.map(([from, to]) => to - from)),
    ownPauseMs: Math.max(0, ...gaps.map(([from, to]) => to - from - collecting(from, to)))
  }
}

const tasks = {
  async size({ library, passes = 1, ...args }) {
    const before = await bytes()
    const decide = await libraries[library]({ ...args, keys: KEYS })
    let index = 0
    const pauses = await longestGap(
      () => {
        // Each key is made here, so only the store keeps its text alive.
        for (const end = index + 100; index < end; index++) decide(keyStyles.short(index % KEYS))
      },
      () => index >= passes * KEYS
    )
    const perKey = ((await bytes()) - before) / KEYS
    await decide(keyStyles.short(0))
    return { perKey, ...pauses }
  },

  async expiry() {
    const store = memoryStore()
    const limiter = createLimiter({ max: 10, timeWindow: '3s', store })
    const before = await bytes()
    for (let index = 0; index < KEYS; index++) limiter.acquireSync(keyStyles.short(index))
    const pauses = await longestGap(
      () => {},
      () => store.stats().keys === 0
    )
    return { leftMb: ((await bytes()) - before) / 1e6, keys: store.stats().keys, ...pauses }
  },

  async flood() {
    const limiter = createLimiter(shapeOf('fixed-window', 100))
    const before = await bytes()
    const figures = {}
    let index = 0
    for (let million = 1; million <= 10; million++) {
      const start = performance.now()
      const burst = () => {
        for (let count = 0; count < 200; count++) limiter.acquireSync(`k${1e7 + index++}`)
      }
      const pauses = await longestGap(burst, () => index >= million * KEYS)
      const ns = ((performance.now() - start) * 1e6) / KEYS
      if ([1, 2, 10].includes(million)) figures[million] = { ns, mb: ((await bytes()) - before) / 1e6, ...pauses }
    }
    return figures
  }
}

export default (args) => () => tasks[args.task](args)
