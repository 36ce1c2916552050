import { createLimiter, redisStore } from 'fastify-rate-policies/core'
import t from 'tap'
import { PATIENT } from '../helpers/limits.js'
import { realRedis, times } from '../helpers/stores.js'

const CALLERS = 50
const SEGMENTS = 1000
const SEGMENT_MS = 60_000

// Stores, in format 1, one call in each segment of a window that ended ARGV[1] segments ago.
const WRITE_FULL_LOG = `
local last = redis.call('TIME')[1] * 1000 - ARGV[1] * ${SEGMENT_MS}
local log = {}
for age = ${SEGMENTS - 1}, 0, -1 do
  log[#log + 1] = last - age * ${SEGMENT_MS}
  log[#log + 1] = 1
end
local expiresAt = last + ${SEGMENTS * SEGMENT_MS}
local value = 'frp\\1' .. struct.pack('<ddddd', ${SEGMENTS}, 0, 0, 1, expiresAt) .. cmsgpack.pack(0, false, 0, log, false)
for _, key in ipairs(KEYS) do redis.call('SET', key, value, 'PXAT', string.format('%d', expiresAt)) end`

await t.test('dropping most of a long sliding log costs Redis about as much as reading it', async (t) => {
  const { client } = await realRedis(t)
  const limiter = createLimiter({
    name: 'steady',
    algorithm: 'sliding-window',
    max: 2000,
    timeWindow: SEGMENTS * SEGMENT_MS,
    segments: SEGMENTS,
    store: redisStore(client, PATIENT)
  })
  const callOnceEach = () => Promise.all(times(CALLERS, (caller) => limiter.acquire(caller)))
  await callOnceEach()
  const keys = await client.keys('*:steady:*')

  // CPU time, unlike the time that passes, does not grow when the machine is busy.
  async function cpuSeconds() {
    const info = await client.info('cpu')
    return Number(/used_cpu_user:(.*)/.exec(info)[1]) + Number(/used_cpu_sys:(.*)/.exec(info)[1])
  }

  async function cpuAfterPause(pausedSegments) {
    await client.eval(WRITE_FULL_LOG, keys.length, ...keys, pausedSegments)
    const before = await cpuSeconds()
    const [lease] = await callOnceEach()
    t.has(lease, { remaining: 2000 - (SEGMENTS - pausedSegments) - 1 }, `after a pause of ${pausedSegments} segments`)
    return (await cpuSeconds()) - before
  }

  const [reading, dropping] = [await cpuAfterPause(0), await cpuAfterPause(950)]
  t.ok(dropping < 4 * reading, 'the work is in proportion to the log', { reading, dropping })
})
