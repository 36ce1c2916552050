import assert from 'node:assert/strict'
import fc from 'fast-check'
import { createLimiter, memoryStore, redisStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { onEveryStore, realRedis } from '../helpers/stores.js'

const test = await onEveryStore(t)
const MINUTE = 60_000
const HOUR = 60 * MINUTE
const STEP = 15 * MINUTE

/** Zones with clock changes, odd offsets, a half-hour change, days without a midnight, and a skipped day. */
const ZONES = [
  'UTC',
  'Europe/Berlin',
  'Asia/Kathmandu',
  'Australia/Lord_Howe',
  'America/Santiago',
  'America/Havana',
  'Pacific/Apia'
]
const TROUBLE = [
  '2027-03-28',
  '2027-10-31',
  '2027-04-04',
  '2027-09-05',
  '2027-03-14',
  '2027-11-07',
  '2011-12-30',
  '2028-02-29',
  '2100-02-28'
]
const formats = new Map(ZONES.map((timeZone) => [timeZone, new Intl.DateTimeFormat('en-CA', { timeZone })]))

/** Names the period of a moment from its local date alone. */
function naiveName(time, { calendar, timeZone }, anchorDay) {
  const [year, month, day] = formats.get(timeZone).format(time).split('-').map(Number)
  const days = Date.UTC(year, month - 1, day) / 86_400_000
  if (calendar === 'day') return days
  if (calendar === 'week') return Math.floor((days - Date.UTC(2001, 0, anchorDay) / 86_400_000) / 7)
  const lastDay = new Date(Date.UTC(year, month, 0)).getUTCDate()
  return 12 * year + month - (day < Math.min(anchorDay, lastDay) ? 1 : 0)
}

function naiveEnd(time, window, anchorDay) {
  const name = naiveName(time, window, anchorDay)
  let end = time - (time % STEP)
  for (const stepMs of [24 * STEP, STEP]) while (naiveName(end + stepMs, window, anchorDay) === name) end += stepMs
  return end + STEP
}

const endInMemory = (timeWindow, now) =>
  now + createLimiter({ max: 1, timeWindow, store: memoryStore({ clock: () => now }) }).acquireSync('key').resetMs

t.test('periods end where a naive model says', async (t) => {
  const property = fc.property(
    fc.constantFrom('day', 'week', 'month'),
    fc.constantFrom(...ZONES),
    fc.constantFrom(1, 1, 6, 28, 29, 30, 31),
    fc.constantFrom(...TROUBLE),
    fc.integer({ min: -200, max: 200 }),
    fc.constantFrom(-1, 0, 1234),
    (calendar, timeZone, anchorDay, date, steps, ms) => {
      const now = Date.parse(date) + steps * STEP + ms
      const window = {
        calendar,
        timeZone,
        anchor: anchorDay === 1 ? undefined : `2001-01-${String(anchorDay).padStart(2, 0)}`
      }
      assert.equal(endInMemory(window, now), naiveEnd(now, window, anchorDay))
    }
  )
  t.doesNotThrow(() => fc.assert(property, { seed: 14, numRuns: Number(process.env.RUNS ?? 2500) }))
})

t.test("an hour ends on the zone's own hour", async (t) => {
  t.equal(
    endInMemory({ calendar: 'hour', timeZone: 'Asia/Kathmandu' }, Date.parse('2027-01-04T10:00Z')),
    Date.parse('2027-01-04T10:15Z')
  )
})

t.test('an anchor means the same in every spelling', async (t) => {
  const moment = Date.parse('2026-07-06T07:30Z')
  for (const anchor of [
    new Date(moment),
    moment,
    ` ${moment} `,
    '2026-07-06T07:30:00.000Z',
    '2026-07-06t09:30+02:00',
    '2026-07-06 09:30'
  ]) {
    const end = endInMemory({ calendar: ' Month', timeZone: ' europe/berlin ', anchor }, Date.parse('2027-01-04'))
    t.equal(new Date(end).toISOString(), '2027-01-06T08:30:00.000Z', String(anchor))
  }
})

t.test('an unknown time zone is a coded error', async (t) => {
  const expected = { code: 'FST_RATE_INVALID_OPTION', message: /timeZone must be/ }
  for (const timeZone of ['Berlin', '', 'BST'])
    t.throws(() => endInMemory({ calendar: 'month', timeZone }, 0), expected)
})

t.test('an anchor that is no date is a coded error', async (t) => {
  const anchors = [
    '6/1/2027',
    '2027-02-31',
    '2027-13-01',
    '',
    1_798_901_242,
    Number.NaN,
    1e20,
    new Date(Number.NaN),
    '2027-01-06T00:00+99:99',
    1_798_901_242_000_000,
    8.64e15
  ]
  const expected = { code: 'FST_RATE_INVALID_OPTION', message: /anchor must be/ }
  for (const anchor of anchors) t.throws(() => endInMemory({ calendar: 'month', anchor }, 0), expected)
})

t.test('an anchor or time zone that is null, as from a database, is left out', async (t) => {
  t.equal(endInMemory({ calendar: 'month', anchor: null, timeZone: null }, 0), Date.UTC(1970, 1, 1))
})

async function periodsFrom(start, count, timeWindow, { store, clock }) {
  const limiter = createLimiter({ name: start, max: 1, timeWindow, store })
  clock.setSystemTime(Date.parse(start))
  const lengths = []
  while (lengths.length < count) {
    await limiter.acquire('key')
    lengths.push((await limiter.acquire('key')).retryAfterMs / HOUR)
    clock.jump(lengths.at(-1) * HOUR)
  }
  return lengths
}

for (const [change, start, hours] of [
  ['forward', '2100-03-27T00:00+01:00', 23],
  ['back', '2100-10-30T00:00+02:00', 25]
]) {
  await test(`the day when Berlin's clocks go ${change} has ${hours} hours`, async (t, harness) => {
    t.same(await periodsFrom(start, 3, { calendar: 'day', timeZone: 'Europe/Berlin' }, harness), [24, hours, 24])
  })
}

await test('from 31 January, months begin on 28 February and 31 March', async (t, harness) => {
  t.same(await periodsFrom('2101-01-31', 3, { calendar: 'month', anchor: '2027-01-31' }, harness), [
    28 * 24,
    31 * 24,
    30 * 24
  ])
})

await test('a deployment that adds an anchor keeps the usage, and ends it on the billing day', async (t, {
  store,
  clock
}) => {
  clock.setSystemTime(Date.parse('2100-03-04'))
  const make = (anchor) => createLimiter({ name: 'test', max: 1, timeWindow: { calendar: 'month', anchor }, store })
  await make(undefined).acquire('key')
  t.has(await make('2027-01-06').acquire('key'), { allowed: false, retryAfterMs: 48 * HOUR })
})

await t.test("Redis's clock decides, however wrong ours is", async (t) => {
  const { client } = await realRedis(t)
  const limiter = createLimiter({
    name: 'test',
    max: 9,
    timeWindow: { calendar: 'day' },
    store: redisStore(client, { timeout: '5s' })
  })
  const { now } = Date
  t.capture(Date, 'now', () => now() - 400.5 * 24 * HOUR)
  const before = now()
  const { resetMs } = await limiter.acquire('key')
  const midnight = Math.round((before + resetMs) / (24 * HOUR)) * 24 * HOUR
  t.ok(midnight >= before + resetMs && midnight <= now() + resetMs)
})
