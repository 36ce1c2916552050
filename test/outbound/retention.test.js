import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { createThrottle } from 'fastify-rate-policies/core'
import t from 'tap'
import { fakeClock, turn } from '../helpers/stores.js'

setFlagsFromString('--expose-gc')
const collectGarbage = runInNewContext('gc')

t.test('the result that caused a pause is forgotten after it', async (t) => {
  const clock = fakeClock(t)
  const throttle = createThrottle({ limits: [{ max: 10, timeWindow: '1s' }] })
  t.teardown(() => throttle.close())
  const lastOfQuota = () => ({ headers: { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '5' } })
  const result = await throttle.schedule(lastOfQuota).then((value) => new WeakRef(value))
  clock.tick(7000)
  await turn()
  collectGarbage()
  t.equal(result.deref(), undefined)
})
