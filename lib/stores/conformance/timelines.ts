// Takes with worked answers.
import assert from 'node:assert/strict'
import { readCalendar } from '../../options/calendar.js'
import { DAY_MS } from '../../options/duration.js'
import { Space } from '../../options/key.js'
import type { Shape } from '../../options/limit.js'
import {
  type Asked,
  BUCKET,
  type ConformanceCheck,
  type Expected,
  FIXED,
  type Harness,
  newRule,
  SLIDING,
  take
} from './session.js'

/** Each row: the time since the last, what is asked, and the answer. */
function timeline(name: string, shape: Shape, rows: [number, Asked, Expected][]): ConformanceCheck {
  const run = async ({ store, advance }: Harness): Promise<void> => {
    const rule = newRule(shape)
    for (const [elapsedMs, asked, expected] of rows) {
      await advance(elapsedMs)
      await take(store, rule, asked, expected)
    }
  }
  return { name, run }
}

function calendar(period: 'hour' | 'day', lengthMs: number): ConformanceCheck {
  const run = async ({ store, advance }: Harness): Promise<void> => {
    const rule = newRule({ algorithm: 'fixed-window', timeWindow: readCalendar({ calendar: period }, 'conformance') })
    const { at, emptyMs } = (await take(store, rule, { cost: 3 }, { verdict: 'allowed' })).receipt
    assert.equal((at + emptyMs) % lengthMs, 0, 'the clock must be in epoch milliseconds')
    await advance(emptyMs - 1)
    await take(store, rule, {}, { verdict: 'limit', waitMs: 1 })
    await advance(1)
    await take(store, rule, {}, { verdict: 'allowed', emptyMs: lengthMs })
  }
  return { name: `a calendar ${period} ends on the UTC boundary`, run }
}

export const timelineChecks: readonly ConformanceCheck[] = [
  timeline('fixed window', FIXED, [
    [0, { cost: 2 }, { verdict: 'allowed', remaining: 1, emptyMs: 1000 }],
    [400, { cost: 2 }, { verdict: 'limit', remaining: 1, waitMs: 600 }],
    [0, { cost: 4 }, { verdict: 'too-costly', waitMs: -1 }],
    [0, { ahead: 4 }, { verdict: 'limit', waitMs: 1600 }],
    [599, {}, { verdict: 'allowed', remaining: 0, emptyMs: 1 }],
    [0, { max: 5 }, { verdict: 'allowed', remaining: 1 }],
    [1, {}, { verdict: 'allowed', remaining: 2, emptyMs: 1000 }]
  ]),
  timeline('sliding window', SLIDING, [
    [0, {}, { remaining: 2 }],
    [900, { cost: 2 }, { remaining: 0, emptyMs: 1000, waitMs: 100 }],
    [99, {}, { verdict: 'limit', waitMs: 1 }],
    [1, { cost: 2 }, { verdict: 'limit', remaining: 1, waitMs: 900 }],
    [0, {}, { verdict: 'allowed', remaining: 0 }],
    [0, { ahead: 3 }, { verdict: 'limit', waitMs: 1900 }]
  ]),
  timeline('token bucket', { ...BUCKET, refill: 3 }, [
    [0, { cost: 3 }, { remaining: 0, emptyMs: 1000, waitMs: 334 }],
    [333, {}, { verdict: 'limit', waitMs: 1 }],
    [1, {}, { verdict: 'allowed', waitMs: 333 }],
    [666, { cost: 2 }, { verdict: 'allowed', remaining: 0 }],
    [9000, {}, { remaining: 2 }]
  ]),
  timeline('token bucket in steps', { ...BUCKET, refill: 2, refillMode: 'step' }, [
    [0, { cost: 3 }, { remaining: 0, emptyMs: 2000 }],
    [999, {}, { verdict: 'limit', waitMs: 1 }],
    [301, { cost: 2 }, { verdict: 'allowed', remaining: 0, waitMs: 700 }]
  ]),
  timeline('blocks', FIXED, [
    [0, { cost: 3, blockMs: 5000 }, { verdict: 'allowed' }],
    [0, { blockMs: 5000 }, { verdict: 'blocked', waitMs: 5000 }],
    [4999, { blockMs: 5000 }, { verdict: 'blocked', remaining: 0, waitMs: 1 }],
    [1, { blockMs: 5000 }, { verdict: 'allowed' }]
  ]),
  timeline('partitions', FIXED, [
    [0, { key: 'a:{b}' }, { remaining: 2 }],
    [0, { key: 'a:{b}', space: Space.user }, { remaining: 2 }],
    [0, { key: '\ud800' }, { remaining: 2 }],
    [0, { key: '\ud801' }, { remaining: 2 }],
    [0, { key: '' }, { remaining: 2 }],
    [0, { key: '\0' }, { remaining: 2 }]
  ]),
  calendar('hour', DAY_MS / 24),
  calendar('day', DAY_MS)
]
