import t from 'tap'
import { readPushback } from '../../dist/lib/outbound/pushback.js'

process.env.TZ = 'Asia/Tokyo'
const date = 'Sat, 02 Jan 2027 12:00:00 GMT'
const epoch = Date.parse(date) / 1000
const pauseOf = (status, headers) =>
  readPushback(new Response('', { status, headers: { date, ...headers } }), false, undefined, 9)

t.test('a refusal names its wait', async (t) => {
  const cases = [
    [{ 'retry-after': '20' }, 20_000],
    [{ 'retry-after': '2.0' }, 2000],
    [{ 'retry-after': '30, 30' }, 30_000],
    [{ 'retry-after': 'Sat, 02 Jan 2027 12:00:07 GMT' }, 7000],
    [{ 'retry-after': 'Saturday, 02-Jan-27 12:00:07 GMT' }, 7000],
    [{ 'retry-after': 'Sat Jan  2 12:00:07 2027' }, 7000],
    [{ 'retry-after': '9', 'retry-after-ms': '150' }, 150],
    [{ 'retry-after': '9', 'x-ms-retry-after-ms': '150' }, 150],
    [{ 'x-ratelimit-reset-after': '1.5', 'x-ratelimit-reset': epoch + 9 }, 1500]
  ]
  for (const [headers, pauseMs] of cases) t.same(pauseOf(429, headers), { isThrottled: true, pauseMs })
})

t.test('a used-up quota pauses before the refusal', async (t) => {
  const cases = [
    [{ 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': epoch + 30 }, 30_000],
    [{ 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': epoch * 1000 + 30 }, 30],
    [{ 'ratelimit-remaining': '0', 'ratelimit-reset': '30' }, 30_000],
    [{ 'X-RateLimit-Remaining': '0', 'X-RateLimit-Reset-After': '64.5', 'X-RateLimit-Reset': epoch }, 64_500],
    [
      {
        'X-Rate-Limit-Limit': '1h',
        'X-Rate-Limit-Remaining': '0',
        'X-Rate-Limit-Reset': '2027-01-02T12:01:00.0000000Z'
      },
      60_000
    ],
    [{ 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '2027-01-02T12:01:00' }, 60_000],
    [
      {
        'x-ratelimit-remaining-tokens': '0',
        'x-ratelimit-reset-tokens': '6m0s',
        'x-ratelimit-remaining-requests': '0',
        'x-ratelimit-reset-requests': '12ms'
      },
      360_000
    ],
    [
      {
        'x-ratelimit-remaining-tokens': '-1',
        'x-ratelimit-reset-tokens': '6m0s',
        'x-ratelimit-remaining-requests': '0',
        'x-ratelimit-reset-requests': '12ms'
      },
      12
    ],
    [
      { 'anthropic-ratelimit-requests-remaining': '0', 'anthropic-ratelimit-requests-reset': '2027-01-02T12:00:28Z' },
      28_000
    ],
    [{ ratelimit: '"hour";r=5;t=3000, "burst";r=0;t=3' }, 3000],
    [{ ratelimit: 'limit=10, remaining=0, reset=4' }, 4000]
  ]
  for (const [headers, pauseMs] of cases) {
    t.same(pauseOf(200, headers), { isThrottled: false, pauseMs })
    for (const status of [403, 429]) t.same(pauseOf(status, headers), { isThrottled: true, pauseMs })
  }
})

t.test('malformed values are ignored', async (t) => {
  for (const value of [
    '',
    'soon',
    'Sat, 02 Jan 2027 11:00:00 GMT',
    '-5',
    '1e9',
    '5 apples',
    '0x10',
    'Infinity',
    '2027-13-45T00:00:00Z',
    '"a";r=0;t='
  ]) {
    const headers = { 'retry-after': value, 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': value, ratelimit: value }
    t.equal(pauseOf(200, headers), undefined, value)
    t.ok(pauseOf(429, headers).pauseMs >= 30_000, 'backs off')
  }
})

t.test('a status and headers are found wherever an SDK puts them on its error', async (t) => {
  const headers = { 'Retry-After': 3 }
  for (const error of [
    { status: 429, headers },
    { status: 'RESOURCE_EXHAUSTED', statusCode: 429, headers },
    { response: { status: 429, headers } },
    { $response: { statusCode: 429, headers } }
  ]) {
    t.same(readPushback(error, true, undefined, 0), { isThrottled: true, pauseMs: 3000 })
    t.same(readPushback(error, true, false, 0), { isThrottled: false, pauseMs: 3000 })
  }
})
