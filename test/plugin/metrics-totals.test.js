import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { createLimiter, memoryStore } from 'fastify-rate-policies/core'
import t from 'tap'

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

/** `open` makes limiters of one name on one meter, and `read` gives the value of one of its series. */
function sharedMeter(t) {
  const reader = new Reader()
  const meter = new MeterProvider({ readers: [reader] }).getMeter('test')
  const open = (options = { timeWindow: '1 hour' }) => {
    const limiter = createLimiter({ name: 'api', max: 1, meter, ...options })
    t.teardown(() => limiter.close())
    return limiter
  }
  const read = async (name, result) => {
    const { metrics } = (await reader.collect()).resourceMetrics.scopeMetrics[0]
    const metric = metrics.find(({ descriptor }) => descriptor.name === `rate_limit.${name}`)
    return metric?.dataPoints.find(({ attributes }) => attributes.result === result)?.value
  }
  return { open, read }
}

function call(limiter, ...keys) {
  for (const key of keys) limiter.acquireSync(key)
}

t.test('requests keep their totals when one of two limiters closes', async (t) => {
  const { open, read } = sharedMeter(t)
  const [closing, staying] = [open(), open()]
  call(closing, 'a', 'a', 'a')
  call(staying, 'a', 'a')
  await closing.close()
  t.equal(await read('requests', 'allowed'), 2)
  t.equal(await read('requests', 'limit'), 3)
})

t.test('shadow refusals keep their total when one of two limiters closes', async (t) => {
  const { open, read } = sharedMeter(t)
  const options = { timeWindow: '1 hour', shadow: true }
  const [closing, staying] = [open(options), open(options)]
  call(closing, 'a', 'a', 'a')
  call(staying, 'a', 'a')
  await closing.close()
  t.equal(await read('shadow_refusals'), 3)
})

t.test('each limiter that has closed counts once, however often it was closed', async (t) => {
  const { open, read } = sharedMeter(t)
  for (const limiter of [open(), open()]) {
    call(limiter, 'a', 'a')
    await limiter.close()
    await limiter.close()
  }
  t.equal(await read('requests', 'allowed'), 2)
  t.equal(await read('requests', 'limit'), 2)
})

t.test('evictions keep their total when the only limiter of a store closes', async (t) => {
  const { open, read } = sharedMeter(t)
  const store = memoryStore({ maxKeys: 1 })
  const closing = open({ timeWindow: '1 hour', store })
  open()
  call(closing, 'a', 'b', 'c')
  await closing.close()
  t.equal(await read('store.evictions'), 2)
})

t.test('the evictions of a store that outlives a limiter count once', async (t) => {
  const { open, read } = sharedMeter(t)
  const options = { timeWindow: '1 hour', store: memoryStore({ maxKeys: 1 }) }
  const first = open(options)
  call(first, 'a', 'b', 'c')
  await first.close()
  call(open(options), 'd')
  t.equal(await read('store.evictions'), 3)
})

t.test('active leases leave out a limiter that has closed', async (t) => {
  const { open, read } = sharedMeter(t)
  const [closing, staying] = [open({ algorithm: 'concurrency' }), open({ algorithm: 'concurrency' })]
  call(closing, 'a')
  call(staying, 'a')
  await closing.close()
  t.equal(await read('active_leases'), 1)
})

t.test('active leases fall to zero when the last limiter of a name closes', async (t) => {
  const { open, read } = sharedMeter(t)
  const limiter = open({ algorithm: 'concurrency' })
  call(limiter, 'a')
  t.equal(await read('active_leases'), 1)
  await limiter.close()
  t.equal(await read('active_leases'), 0)
})
