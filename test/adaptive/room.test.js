// Refusing when there is room is the worse fault.
import t from 'tap'
import { lengths, simulate, summary } from '../helpers/simulation.js'

const { spread, exponential, mixed } = lengths
const slowsAt4s = (before, after) => (random, now) => (now < 4000 ? before : after)(random)
const inBursts = (perSecond) => (now) => (now % 3000 > 2700 ? 8 * perSecond : perSecond)

const SCENES = {
  'latencies are mixed, and calls come in bursts': { lengthMs: mixed(), rate: inBursts },
  'an upstream goes from 20 to 200 ms': { lengthMs: slowsAt4s(spread(20), spread(200)) },
  'an uneven upstream goes from 20 to 200 ms': { lengthMs: slowsAt4s(exponential(20), exponential(200)) },
  'an upstream goes from 500 ms to 5 s': { lengthMs: slowsAt4s(spread(500), spread(5000)) },
  'calls take 5 s on average from a cold start': { lengthMs: exponential(5000) },
  'a few calls take a thousand times as long': { lengthMs: (random) => Math.min(20_000, 10 / (1 - random) ** 0.9) }
}

async function refusedShare(scene) {
  let sum = 0
  for (const seed of [1, 2, 3]) sum += summary(await simulate({ ...scene, seed }), {}).refused
  return sum / 3
}

for (const [name, { lengthMs, rate = (perSecond) => perSecond }] of Object.entries(SCENES)) {
  for (const [perSecond, durationMs] of [
    [20, 120_000],
    [600, 20_000]
  ]) {
    t.test(`under 0.1% of ${perSecond} calls a second are refused when ${name}`, async (t) => {
      const tenants = [{ name: 'any', callers: 10, perSecond: rate(perSecond), lengthMs }]
      t.ok((await refusedShare({ tenants, durationMs })) < 0.001)
    })
  }
}

t.test('under 2% are refused when an upstream slows down gradually', async (t) => {
  const lengthMs = (random, now) => spread(Math.min(20 + now / 30, 200))(random)
  const tenants = [{ name: 'any', callers: 10, perSecond: 400, lengthMs }]
  t.ok((await refusedShare({ tenants, durationMs: 20_000 })) < 0.02)
})

for (const [name, perSecond, lengthAt] of [
  ['swings between 20 and 200 ms', 200, (now) => 110 + 90 * Math.sin(now / 500)],
  ['goes from 30 to 330 ms within two seconds', 100, (now) => Math.min(330, Math.max(30, 0.15 * now - 270))]
]) {
  t.test(`under 1% are refused when an upstream ${name}`, async (t) => {
    const tenants = [{ name: 'any', callers: 10, perSecond, lengthMs: (_random, now) => lengthAt(now) }]
    t.ok((await refusedShare({ tenants, durationMs: 9000 })) < 0.01)
  })
}

t.test('under 0.1% are refused when a pool is four fifths busy', async (t) => {
  const tenants = [{ name: 'any', callers: 10, perSecond: 320, lengthMs: exponential(25) }]
  t.ok((await refusedShare({ pool: 10, tenants, durationMs: 30_000 })) < 0.001)
})
