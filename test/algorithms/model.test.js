// Promises 1 to 3 against models that keep the whole history, and so share no shortcut with the real code.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import fc from 'fast-check'
import { createLimiter } from 'fastify-rate-policies/core'
import t from 'tap'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(t)
const WINDOW = 1000
const sum = (hits) => hits.reduce((total, { cost }) => total + cost, 0)

/** Each gives the least and the most permits that may be in use at `now`. */
const models = {
  'fixed-window'(hits, now) {
    let start = -Infinity
    for (const { at } of hits) if (at >= start + WINDOW) start = at
    const used = now < start + WINDOW ? sum(hits.filter(({ at }) => at >= start)) : 0
    return [used, used]
  },
  'sliding-window'(hits, now) {
    return [WINDOW, WINDOW + WINDOW / 10].map((span) => sum(hits.filter(({ at }) => at > now - span)))
  },
  'token-bucket'(hits, now, { refill }) {
    const debts = hits.map(({ at }, index) => sum(hits.slice(index)) * WINDOW - (now - at) * refill)
    const used = Math.ceil(Math.max(0, ...debts) / WINDOW)
    return [used, used]
  }
}

const calls = fc.array(
  fc.record({ waitMs: fc.nat(400), cost: fc.integer({ min: 1, max: 4 }), retries: fc.boolean() }),
  {
    minLength: 20,
    maxLength: 40
  }
)

for (const [algorithm, model] of Object.entries(models)) {
  await test(`${algorithm} admits exactly max, charges no refusal and names the true wait`, async (t, {
    store,
    clock
  }) => {
    const property = fc.asyncProperty(
      fc.integer({ min: 4, max: 9 }),
      fc.integer({ min: 1, max: 7 }),
      calls,
      async (max, refill, steps) => {
        const options = { algorithm, max, timeWindow: WINDOW, ...(algorithm === 'token-bucket' && { refill }) }
        const limiter = createLimiter({ ...options, store, name: randomUUID() })
        const hits = []
        const attempt = async (cost) => {
          const [least, most] = model(hits, Date.now(), options)
          const lease = await limiter.acquire('key', { cost })
          assert.ok(lease.allowed ? least + cost <= max : most + cost > max)
          const used = max - lease.remaining - (lease.allowed ? cost : 0)
          // On Redis, a repeated refusal repeats its `remaining` too.
          if (lease.allowed || !store.shared) assert.ok(used >= least && used <= most)
          if (lease.allowed) hits.push({ at: Date.now(), cost })
          return lease
        }
        for (const { waitMs, cost, retries } of steps) {
          clock.tick(waitMs)
          const { allowed, retryAfterMs } = await attempt(cost)
          if (allowed || !retries) continue
          clock.tick(retryAfterMs - 1)
          assert.equal((await attempt(cost)).allowed, false)
          clock.tick(1)
          assert.equal((await attempt(cost)).allowed, true)
        }
      }
    )
    await t.resolves(fc.assert(property, { seed: 7, numRuns: 60, endOnFailure: true }))
  })
}
