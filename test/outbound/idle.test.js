import { createThrottle } from 'fastify-rate-policies/core'
import t from 'tap'
import { fakeClock } from '../helpers/stores.js'

t.test('a call inside another is still known after the throttle has been idle', async (t) => {
  const clock = fakeClock(t)
  const throttle = createThrottle({ limits: [{ algorithm: 'concurrency', max: 1 }] })
  await throttle.schedule(() => {})
  clock.tick(2000)
  t.equal(await throttle.schedule(async () => await throttle.schedule(() => 'inner')), 'inner')
})

t.test('a call that runs for long still knows the calls inside it', async (t) => {
  const clock = fakeClock(t)
  const throttle = createThrottle({ limits: [{ algorithm: 'concurrency', max: 1 }] })
  await throttle.schedule(() => {})
  const outer = throttle.schedule(async () => {
    await null
    clock.tick(2000)
    return await throttle.schedule(() => 'inner')
  })
  t.equal(await outer, 'inner')
})
