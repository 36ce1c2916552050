// Checks that a store keeps the contract in store.ts. Exported as fastify-rate-policies/conformance.
import assert from 'node:assert/strict'
import { amendmentChecks } from './amendments.js'
import { outageChecks } from './outages.js'
import { BUCKET, CONCURRENCY, type ConformanceCheck, FIXED, newClaim, newRule, run, SLIDING, take } from './session.js'
import { timelineChecks } from './timelines.js'

export type { ConformanceCheck, Harness } from './session.js'

export const conformanceChecks: readonly ConformanceCheck[] = [
  ...timelineChecks,
  ...amendmentChecks,
  ...outageChecks,
  {
    name: "several claims are all or nothing, and a shadow's refusal has no say",
    async run({ store }) {
      const [wide, narrow, shadow] = [newRule(BUCKET), newRule(FIXED), newRule(SLIDING, { shadow: true })]
      const claims = [newClaim(wide), newClaim(narrow, { key: 'other', max: 1 }), newClaim(shadow, { max: 0 })]
      for (const verdict of ['allowed', 'limit', 'limit']) {
        const [first, second, third] = await run(store, { kind: 'take', claims })
        assert.deepEqual([first?.remaining, second?.verdict, third?.verdict], [2, verdict, 'too-costly'])
      }
    }
  },
  {
    name: 'a peek charges nothing',
    async run({ store }) {
      const rule = newRule(FIXED)
      await run(store, { kind: 'peek', claims: [newClaim(rule)] })
      await take(store, rule, {}, { remaining: 2 })
    }
  },
  {
    name: 'parallel claims get exactly max',
    async run({ store }) {
      for (const shape of [FIXED, SLIDING, BUCKET, CONCURRENCY]) {
        const claims = [newClaim(newRule({ ...shape, timeWindow: shape.timeWindow && 3_600_000 }), { max: 77 })]
        const results = await Promise.all(Array.from({ length: 200 }, () => store.run({ kind: 'take', claims })))
        assert.equal(results.filter(([result]) => result?.verdict === 'allowed').length, 77)
      }
    }
  }
]
