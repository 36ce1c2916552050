// Draws docs/algorithms.svg: what each algorithm admits of the same bursts, by running it.
import { writeFileSync } from 'node:fs'
import FakeTimers from '@sinonjs/fake-timers'
import { createLimiter } from 'fastify-rate-policies/core'
import { box, svg, text } from '../benchmarks/chart.js'

const WORK_MS = 3000
const BURSTS = { 0: 1, 9: 12, 11: 12, 14: 4, 17: 4, 20: 12, 26: 8, 29: 8 }
const rate = { max: 10, timeWindow: '10s' }
const POLICIES = {
  'Fixed window': rate,
  'Sliding window': { ...rate, algorithm: 'sliding-window' },
  'Token bucket': { ...rate, algorithm: 'token-bucket' },
  'Concurrency, 3 s of work': { algorithm: 'concurrency', max: 10 }
}

const x = (second) => 190 + 20 * second
const parts = [text(x(15), 18, 'max: 10, timeWindow: 10 s. Blue is admitted, orange refused', 'middle')]
for (const [row, [label, options]] of Object.entries(POLICIES).entries()) {
  const clock = FakeTimers.install({ toFake: ['performance', 'setTimeout', 'clearTimeout'] })
  const limiter = createLimiter(options)
  const floor = 115 + 95 * row
  parts.push(text(10, floor - 30, label), box(x(0) - 8, floor + 1, x(30) - x(0) + 8, 1, '#333'))
  for (const [second, count] of Object.entries(BURSTS)) {
    clock.tick(second * 1000 - clock.now)
    for (let call = 1; call <= count; call++) {
      const lease = limiter.acquireSync('caller')
      setTimeout(() => lease.release(), WORK_MS)
      parts.push(box(x(second) - 7, floor - 6 * call, 14, 5, lease.allowed ? '#2b7bba' : '#d9622b'))
    }
  }
  clock.uninstall()
}
for (const second of [0, 10, 20, 30]) parts.push(text(x(second), 420, `${second} s`, 'middle'))
writeFileSync(new URL('../docs/algorithms.svg', import.meta.url), svg(820, 430, 'What each algorithm admits', parts))
