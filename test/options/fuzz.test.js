import assert from 'node:assert/strict'
import fc from 'fast-check'
import t from 'tap'
import { parseDuration } from '../../dist/lib/options/duration.js'
import { readPushback } from '../../dist/lib/outbound/pushback.js'
import { addressMatcher, addressNormaliser } from '../../dist/lib/plugin/address.js'

const holds = (t, ...args) => t.doesNotThrow(() => fc.assert(fc.property(...args), { seed: 11, numRuns: 3000 }))
const soupOf = (...pieces) =>
  fc
    .array(fc.oneof(fc.constantFrom(...pieces), fc.nat(300), fc.string({ unit: 'binary', maxLength: 1 })))
    .map((parts) => parts.join(''))
const normalise = addressNormaliser(56)

t.test('every spelling of an IPv4 address is the same address', async (t) => {
  holds(t, fc.ipV4(), fc.nat(65_535), (ip, port) => {
    const hex = Buffer.from(ip.split('.').map(Number)).toString('hex')
    const spellings = [
      ip,
      ` ${ip} `,
      `${ip}:${port}`,
      `::FFFF:${ip}`,
      `::ffff:${ip}:${port}`,
      `[::ffff:${ip}]:${port}`,
      `0:0:0:0:0:ffff:${hex.slice(0, 4)}:${hex.slice(4)}`
    ]
    for (const spelling of spellings) assert.ok(normalise(spelling) === ip && addressMatcher([ip])(spelling), spelling)
  })
})

t.test('IPv6 addresses are the same caller exactly when they share a /56', async (t) => {
  const groups = fc
    .array(fc.constantFrom(0, 0, 1, 0xff, 0x100, 0xabcd), { minLength: 7, maxLength: 7 })
    .map((rest) => [0x2001, ...rest])
  const spell = (parts) => parts.map((part) => part.toString(16)).join(':')
  const subnet = (parts) => `${parts.slice(0, 3)},${parts[3] >> 8}`
  holds(t, groups, groups, (a, b) => {
    const short = new URL(`http://[${spell(b)}]`).hostname.toUpperCase()
    assert.equal(normalise(`${spell(a)}%eth0`) === normalise(`${short}:443`), subnet(a) === subnet(b))
    assert.equal(addressMatcher([`${spell(a)}/56`])(short), subnet(a) === subnet(b))
  })
})

t.test('any text becomes an address or unknown, and ranges match it accordingly', async (t) => {
  const matches = addressMatcher('10.0.0.0/8 ::ffff:11.0.0.0/104 fc00::/7')
  holds(t, soupOf('.', '.', ':', '::', '[', ']', '%', 'ffff', '::ffff:', '1.2.3.4', ' '), (text) => {
    assert.match(normalise(text), /^(unknown|\d+\.\d+\.\d+\.\d+|[\da-f:]+\/56)$/)
    assert.equal(matches(text), /^(1[01]\.|f[cd]..:)/.test(normalise(text)))
  })
})

t.test('a duration is read exactly, whatever its unit, letter case and spaces', async (t) => {
  const units = {
    '': 1,
    ms: 1,
    s: 1000,
    Seconds: 1000,
    m: 60_000,
    MIN: 60_000,
    minute: 60_000,
    H: 3_600_000,
    days: 86_400_000
  }
  holds(t, fc.nat(1e6), fc.constantFrom(...Object.keys(units)), fc.constantFrom('', ' '), (tenths, unit, space) => {
    assert.equal(parseDuration(`${space}${tenths / 10}${space}${unit}${space}`), (tenths * units[unit]) / 10)
  })
})

t.test('only a number and a unit are read as a duration', async (t) => {
  holds(t, soupOf('.', ',', ' ', '-', 'e', 's', 'm', 'h', 'month'), (text) => {
    if (parseDuration(text) !== undefined) assert.match(text.trim(), /^-?\d*\.?\d+ *[a-z]*$/i)
  })
})

t.test("whatever a provider's headers hold, a 429 pauses and no pause is negative", async (t) => {
  const names = [
    'retry-after',
    'retry-after-ms',
    'date',
    'ratelimit',
    'x-ratelimit-remaining',
    'x-ratelimit-reset',
    'x-ratelimit-reset-after'
  ]
  const value = fc.oneof(
    fc.constant('0'),
    soupOf('.', 's', 'm', '"a"', ';r=0', ';t=', ', ', '2027-01-02T', ':', 'Z', ' GMT', '9'.repeat(400)),
    fc.anything()
  )
  holds(t, fc.dictionary(fc.constantFrom(...names), value), fc.constantFrom(200, 403, 429), (headers, status) => {
    const pushback = readPushback({ status, headers }, false, undefined, 0)
    assert.ok(pushback === undefined ? status !== 429 : pushback.pauseMs >= 0)
  })
})
