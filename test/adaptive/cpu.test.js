import t from 'tap'
import { Detector } from '../../dist/lib/engine/adaptive/detector.js'

/** 400 calls a second, which take 20 ms and then, for good, 200. */
function showsOverload(isCpuFull) {
  const detector = new Detector()
  for (let now = 0; now < 3000; now += 2.5) {
    const tookMs = now < 1000 ? 20 : 200
    detector.add(tookMs, 0.4 * tookMs, isCpuFull, now)
    if (detector.overload !== undefined) return true
  }
  return false
}

t.test('one rise in latency is overload if the CPU is full', async (t) => t.ok(showsOverload(true)))

t.test('one rise in latency is no overload while the CPU has room', async (t) => t.notOk(showsOverload(false)))
