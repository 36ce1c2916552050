import t from 'tap'
import { Controller } from '../../dist/lib/engine/adaptive/controller.js'
import { Group } from '../../dist/lib/engine/adaptive/trial.js'

t.test('a limit that is never reached does not grow without end while the CPU stays full', async (t) => {
  const controller = new Controller()
  controller.isCpuFull = true
  let now = 0
  const run = (rounds, atOnce, tookMs) => {
    for (let round = 0; round < rounds; round++) {
      for (let call = 0; call < atOnce; call++) controller.start(Group.noisy, now)
      now += tookMs
      for (let call = 0; call < atOnce; call++) controller.end(Group.noisy, tookMs, now)
    }
  }
  run(100, 1, 1)
  run(2, 20, 20)
  run(100_000, 1, 4)
  t.ok(controller.limit < 100, `the limit is ${controller.limit}`)
})
