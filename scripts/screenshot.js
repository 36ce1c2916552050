// Takes the README's screenshot, after a quarter of an hour of the demo on a fast clock.
import { syncBuiltinESMExports } from 'node:module'
import FakeTimers from '@sinonjs/fake-timers'
import { startChromium } from './chromium.js'
import { freePort } from './redis-server.js'

const { setTimeout: realTimeout } = globalThis
const browser = await startChromium()
const page = await browser.newPage({ viewport: { width: 1100, height: 700 } })
process.env.PORT = await freePort()
const clock = FakeTimers.install({
  now: Date.now() - 900_000,
  shouldClearNativeTimers: true,
  toFake: ['setTimeout', 'clearTimeout', 'performance', 'Date']
})
syncBuiltinESMExports()
await import('../examples/demo.js')
for (let ms = 0; ms < 900_000; ms += 10) await clock.tickAsync(10)
await page.goto(`http://127.0.0.1:${process.env.PORT}/limits`)
await new Promise((resolve) => realTimeout(resolve, 500))
await page.screenshot({ path: 'docs/dashboard.png', fullPage: true })
await browser.close()
process.exit()
