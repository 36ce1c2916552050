// Runs the conformance checks on node:sqlite, in a Node that has it.
import { DatabaseSync } from 'node:sqlite'
import FakeTimers from '@sinonjs/fake-timers'
import { conformanceChecks } from 'fastify-rate-policies/conformance'
import { sqliteStore } from 'fastify-rate-policies/core'

const clock = FakeTimers.install({ now: Date.UTC(2100, 0, 15), toFake: ['Date', 'performance'] })
for (const { run } of conformanceChecks) {
  const database = new DatabaseSync(':memory:')
  const cutOff = () => {
    database.close()
    return () => {}
  }
  const store = sqliteStore(database)
  await store.check()
  await run({ store, advance: (ms) => clock.tick(ms), cutOff })
}
console.log(conformanceChecks.length, 'passed')
