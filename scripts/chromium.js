// Starts the machine's own Chromium, for tests and screenshots. CHROMIUM names another binary.
import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'

const NAMES = ['chromium', 'chromium-browser', 'google-chrome']
const ON_MACOS = '/Applications/Google Chrome.app/Contents/MacOS/Google Chrome'

export function findChromium() {
  const onPath = process.env.PATH.split(delimiter).flatMap((folder) => NAMES.map((name) => join(folder, name)))
  return process.env.CHROMIUM ?? [...onPath, ON_MACOS].find(existsSync)
}

export async function startChromium() {
  const executablePath = findChromium()
  if (executablePath === undefined) throw new Error('No Chromium found. Run: node scripts/setup.js --chromium')
  const { chromium } = await import('playwright-core')
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] })
}
