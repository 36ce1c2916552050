// Refunds, holds and blocks.
import type { Shape } from '../../options/limit.js'
import {
  amend,
  BUCKET,
  CONCURRENCY,
  type ConformanceCheck,
  FIXED,
  newClaim,
  newRule,
  SLIDING,
  take
} from './session.js'

function refundChecks(shape: Shape): ConformanceCheck[] {
  return [
    {
      name: `${shape.algorithm}: a credit gives permits back`,
      async run({ store }) {
        const rule = newRule(shape)
        await amend(store, await take(store, rule, { cost: 3 }, { remaining: 0 }), 'credit', 2)
        await take(store, rule, {}, { remaining: 1 })
      }
    },
    {
      name: `${shape.algorithm}: a credit does not reach across a reset`,
      async run({ store }) {
        const rule = newRule(shape)
        const before = await take(store, rule, {}, { remaining: 2 })
        await amend(store, { claim: newClaim(rule) }, 'reset', 0)
        await take(store, rule, {}, { remaining: 2 })
        await amend(store, before, 'credit', 1)
        await take(store, rule, { cost: 0 }, { remaining: 2 })
      }
    },
    {
      name: `${shape.algorithm}: a credit leaves out what time has returned`,
      async run({ store, advance }) {
        const rule = newRule(shape)
        const expired = await take(store, rule, {}, { remaining: 2 })
        await advance(1000)
        await take(store, rule, { cost: 3 }, { remaining: 0 })
        await amend(store, expired, 'credit', 1)
        await take(store, rule, {}, { verdict: 'limit' })
      }
    },
    {
      name: `${shape.algorithm}: a charge goes into debt`,
      async run({ store }) {
        const rule = newRule(shape)
        await amend(store, await take(store, rule, { cost: 3 }, { remaining: 0 }), 'charge', 2)
        await take(store, rule, { cost: 0 }, { verdict: 'limit', used: 5 })
      }
    }
  ]
}

export const amendmentChecks: readonly ConformanceCheck[] = [
  ...[FIXED, SLIDING, BUCKET].flatMap(refundChecks),
  {
    name: 'concurrency permits return on release',
    async run({ store }) {
      const rule = newRule(CONCURRENCY)
      const first = await take(store, rule, { cost: 2 }, { remaining: 1 })
      await take(store, rule, { cost: 2 }, { verdict: 'limit', waitMs: -1 })
      await amend(store, first, 'release', 0)
      await take(store, rule, { cost: 3 }, { verdict: 'allowed' })
    }
  },
  {
    name: 'a release does not reach across a reset',
    async run({ store }) {
      const rule = newRule(CONCURRENCY)
      const before = await take(store, rule, { cost: 3 }, { verdict: 'allowed' })
      await amend(store, { claim: newClaim(rule) }, 'reset', 0)
      await take(store, rule, { cost: 3 }, { verdict: 'allowed' })
      await amend(store, before, 'release', 0)
      await take(store, rule, {}, { verdict: 'limit' })
    }
  },
  {
    name: 'held permits start their time at the release',
    async run({ store, advance }) {
      const rule = newRule(SLIDING, { holds: true })
      const held = await take(store, rule, { cost: 3 }, { verdict: 'allowed' })
      await advance(2000)
      await take(store, rule, {}, { verdict: 'limit' })
      await amend(store, held, 'release', 2)
      await take(store, rule, { cost: 2 }, { verdict: 'limit', remaining: 1, waitMs: 1000 })
    }
  },
  {
    name: 'a hold lapses unless its holder renews it',
    async run({ store, advance }) {
      const rule = newRule(CONCURRENCY)
      await take(store, rule, { holder: { id: 1, leaseMs: 1000 } }, { remaining: 2 })
      const alive = await take(store, rule, { holder: { id: 2, leaseMs: 1000 }, cost: 2 }, { remaining: 0 })
      await advance(999)
      await amend(store, alive, 'renew', 2)
      await take(store, rule, { cost: 0 }, { remaining: 0 })
      await advance(1)
      await take(store, rule, { cost: 0 }, { remaining: 1 })
      await advance(999)
      await take(store, rule, { cost: 0 }, { remaining: 3 })
    }
  },
  {
    name: 'a hold that lapses under a window is charged',
    async run({ store, advance }) {
      const rule = newRule(FIXED, { holds: true })
      await take(store, rule, { holder: { id: 1, leaseMs: 500 }, cost: 2 }, { used: 0, remaining: 1 })
      await advance(500)
      await take(store, rule, { cost: 0 }, { used: 2, emptyMs: 1000 })
    }
  },
  {
    name: 'a release that fills the limit starts its block',
    async run({ store }) {
      const rule = newRule(FIXED, { holds: true })
      const first = await take(store, rule, { cost: 2, blockMs: 5000 }, {})
      const second = await take(store, rule, { blockMs: 5000 }, {})
      await amend(store, first, 'release', 2)
      await take(store, rule, {}, { verdict: 'limit' })
      await amend(store, second, 'release', 1)
      await take(store, rule, {}, { verdict: 'blocked', waitMs: 5000 })
    }
  },
  {
    name: 'a block can be made longer, but not shorter',
    async run({ store }) {
      const rule = newRule(FIXED)
      for (const durationMs of [5000, 7000, 1000]) await amend(store, { claim: newClaim(rule) }, 'block', durationMs)
      await take(store, rule, {}, { verdict: 'blocked', blockedMs: 7000 })
    }
  }
]
