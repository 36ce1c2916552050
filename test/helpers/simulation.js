// Open-loop traffic against a modelled service, through a real adaptive limiter, on a clock that jumps from event to event.
import { performance as system } from 'node:perf_hooks'
import { createLimiter } from 'fastify-rate-policies/core'
import { Heap } from '../../dist/lib/support/heap.js'

/** Mulberry32. */
export function seeded(seed) {
  return () => {
    seed = (seed + 0x6d2b79f5) | 0
    let mixed = Math.imul(seed ^ (seed >>> 15), 1 | seed)
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed)
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32
  }
}

/** Fake timers take several times as long over millions of events. */
function installClock() {
  const real = { setTimeout, clearTimeout, setImmediate, performance }
  const timers = new Heap((a, b) => (a.at - b.at || a.id - b.id) < 0)
  let lastId = 0
  const clock = {
    now: 0,
    after(delayMs, callback) {
      const timer = { at: clock.now + delayMs, id: ++lastId, callback, heapIndex: -1, unref: () => timer }
      timers.add(timer)
      return timer
    },
    async runUntil(endMs) {
      while (timers.first?.at <= endMs) {
        const timer = timers.first
        timers.remove(timer)
        clock.now = timer.at
        timer.callback()
        await new Promise(process.nextTick)
        await new Promise(process.nextTick)
      }
    },
    uninstall() {
      Object.assign(globalThis, real)
      Object.defineProperty(system.nodeTiming, 'idleTime', idleTime)
    }
  }
  // The modelled process has CPU to spare, however busy this one is.
  const idleTime = Object.getOwnPropertyDescriptor(system.nodeTiming, 'idleTime')
  Object.defineProperty(system.nodeTiming, 'idleTime', { get: () => system.now() })
  Object.assign(globalThis, {
    setTimeout: (callback, delayMs) => clock.after(delayMs, callback),
    clearTimeout: (timer) => timer?.heapIndex >= 0 && timers.remove(timer),
    setImmediate: (callback) => clock.after(0, callback),
    performance: { now: () => clock.now }
  })
  return clock
}

/** Serves `size` jobs at once, and the rest in order of arrival. */
export function connectionPool(size, after) {
  const waiting = []
  let [busy, started] = [0, 0]
  const startNext = () => {
    if (busy >= size || started === waiting.length) return
    const { lengthMs, done } = waiting[started]
    waiting[started++] = undefined
    busy++
    after(lengthMs(), () => {
      busy--
      startNext()
      done()
    })
  }
  return (lengthMs, done) => {
    waiting.push({ lengthMs, done })
    startNext()
  }
}

/**
 * A tenant is `{ name, perSecond, lengthMs, weight, callers, skipsPool, fails }`. `perSecond` is a number or a function
 * of the time, and `lengthMs` a function of a random number and the time. With `connections`, it sends its next call
 * when one has ended. Returns every call, and the limit that was in force when it came.
 */
export async function simulate({ tenants, pool = Infinity, durationMs, seed = 1, options }) {
  const random = seeded(seed)
  const clock = installClock()
  const limiter = createLimiter({ algorithm: 'adaptive', ...options })
  const query = connectionPool(pool, clock.after)
  const calls = []

  async function send({ name, lengthMs, weight, callers = 1, skipsPool, fails }, onEnd) {
    const call = { name, at: clock.now, limit: limiter.stats().limit, tookMs: Infinity, workMs: 0, isRefused: false }
    calls.push(call)
    const lease = await limiter.acquire(`${name} ${Math.floor(random() * callers)}`, { weight })
    call.isRefused = !lease.allowed
    if (!lease.allowed) return onEnd?.()
    const draw = () => (call.workMs = lengthMs(random(), clock.now))
    const end = () => {
      call.tookMs = clock.now - call.at
      if (fails) lease.refund()
      else lease.release()
      onEnd?.()
    }
    if (skipsPool) clock.after(draw(), end)
    else query(draw, end)
  }

  for (const tenant of tenants) {
    const { perSecond, connections = 0, fromMs = 0 } = tenant
    const loop = () => clock.now < durationMs && clock.after(0.1, () => send(tenant, loop))
    const scheduleNext = () => {
      const rate = typeof perSecond === 'function' ? perSecond(clock.now) : perSecond
      const gapMs = (-1000 * Math.log(1 - random())) / rate
      if (clock.now + gapMs > durationMs) return
      clock.after(gapMs, () => {
        send(tenant)
        scheduleNext()
      })
    }
    for (let connection = 0; connection < connections; connection++) clock.after(fromMs, loop)
    if (perSecond !== undefined) clock.after(fromMs, scheduleNext)
  }
  try {
    await clock.runUntil(durationMs + 600_000)
    return Object.assign(calls, { stats: limiter.stats() })
  } finally {
    await limiter.close()
    clock.uninstall()
  }
}

/** Of the calls of these tenants that came in a span of time. A call is served if it is answered within `patienceMs`. */
export function summary(calls, { name, fromMs = 0, toMs = Infinity, patienceMs = 1000 }) {
  const chosen = calls.filter((call) => (name ?? call.name) === call.name && call.at >= fromMs && call.at < toMs)
  const served = chosen.filter(({ tookMs }) => tookMs <= patienceMs)
  const endsInTime = ({ at, tookMs }) => tookMs <= patienceMs && at + tookMs >= fromMs && at + tookMs < toMs
  const latencies = Float64Array.from(chosen, ({ tookMs }) => tookMs).sort()
  return {
    served: served.length / chosen.length,
    refused: chosen.filter(({ isRefused }) => isRefused).length / chosen.length,
    p99Ms: latencies[Math.floor(0.99 * latencies.length)],
    usefulMs: calls.filter(endsInTime).reduce((sum, { workMs }) => sum + workMs, 0)
  }
}

export const lengths = {
  fixed: (ms) => () => ms,
  spread: (ms) => (random) => ms * (0.5 + random),
  exponential: (ms) => (random) => -ms * Math.log(1 - random),
  /** 95% take 2 to 30 ms, and the rest 300 to 700. */
  mixed: () => (random) => (random < 0.95 ? 2 + (28 * random) / 0.95 : 300 + (400 * (random - 0.95)) / 0.05)
}

/** Ten quiet tenants use a third of the capacity, and a noisy one asks for three times it. */
export function swamped(capacity, lengthMs, noisy) {
  return [
    { name: 'quiet', callers: 10, perSecond: capacity / 3, lengthMs },
    { name: 'noisy', perSecond: 3 * capacity, lengthMs, ...noisy }
  ]
}
