// What a shared store answers while its server is away.
import assert from 'node:assert/strict'
import type { Store } from '../store.js'
import { amend, BUCKET, type ConformanceCheck, FIXED, newClaim, newRule, SLIDING, take } from './session.js'

const HOUR_MS = 3_600_000

/** `prepare` runs before the outage, and returns what to run during it. A store that is not shared has no outages. */
function outage(
  name: string,
  prepare: (store: Store) => Promise<(isDown: boolean) => Promise<unknown>>
): ConformanceCheck {
  return {
    name: `in an outage, ${name}`,
    async run({ store, cutOff }) {
      const during = await prepare(store)
      assert.ok(cutOff || !store.shared, 'the harness of a shared store needs cutOff')
      const restore = await cutOff?.()
      try {
        await during(store.shared)
      } finally {
        await restore?.()
      }
    }
  }
}

export const outageChecks: readonly ConformanceCheck[] = [
  ...[FIXED, SLIDING, BUCKET].map((shape) =>
    outage(`a ${shape.algorithm} carries on from its last answer`, async (store) => {
      const rule = newRule({ ...shape, timeWindow: HOUR_MS })
      await take(store, rule, { cost: 2 }, { remaining: 1 })
      return async () => {
        await take(store, rule, {}, { verdict: 'allowed', remaining: 0 })
        await take(store, rule, {}, { verdict: 'limit' })
      }
    })
  ),
  outage('a block stands', async (store) => {
    const rule = newRule(FIXED)
    await amend(store, { claim: newClaim(rule) }, 'block', HOUR_MS)
    return () => take(store, rule, {}, { verdict: 'blocked' })
  }),
  outage("onStoreError: 'deny' refuses, and 'allow' does not count", async (store) => async (isDown) => {
    const denying = newRule(FIXED, { onStoreError: 'deny' })
    const allowing = newRule(FIXED, { onStoreError: 'allow' })
    await take(store, denying, {}, { verdict: isDown ? 'store-unavailable' : 'allowed' })
    await take(store, allowing, {}, { verdict: isDown ? 'unchecked' : 'allowed' })
  })
]
