import { execFileSync } from 'node:child_process'
import { appendFileSync, mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { seeded } from '../../test/helpers/simulation.js'
import { table, times } from '../harness.js'

const CLI = fileURLToPath(new URL('../../dist/cli.js', import.meta.url))
const PRINT_PEAK = 'data:text/javascript,process.on("exit", () => console.log(process.resourceUsage().maxRSS))'
const AGENT = 'Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0 Safari/537.36'
const WEEK_MS = 7 * 86_400_000

/** A week of the combined format, a little out of order, from 100,000 addresses of which a few make most requests. */
export function writeLog(file, lines) {
  const random = seeded(1)
  const lineAt = (index) => {
    const caller = Math.floor(100_000 * random() ** 4)
    const [, day, month, year, clock] = new Date(Date.UTC(2026, 0, 5) + (index / lines) * WEEK_MS + 3000 * random())
      .toUTCString()
      .split(' ')
    const address = `10.${caller >> 16}.${(caller >> 8) & 255}.${caller & 255}`
    const request = `GET /api/orders/${Math.floor(5000 * random())} HTTP/1.1`
    return `${address} - - [${day}/${month}/${year}:${clock} +0000] "${request}" 200 5667 "https://shop.example/" "${AGENT}"\n`
  }
  for (let start = 0; start < lines; start += 10_000) {
    appendFileSync(file, Array.from({ length: 10_000 }, (_, index) => lineAt(start + index)).join(''))
  }
}

function timed(program, args) {
  const start = performance.now()
  const output = execFileSync(program, args, { encoding: 'utf8', stdio: ['ignore', 'pipe', 'ignore'] })
  return { seconds: (performance.now() - start) / 1000, megabytes: Number(output.trim().split('\n').at(-1)) / 1024 }
}

export async function replay(chart) {
  execFileSync(process.execPath, [fileURLToPath(new URL('../../scripts/setup.js', import.meta.url)), '--goaccess'])
  const folder = mkdtempSync(join(tmpdir(), 'frp-replay-'))
  const [small, large] = [join(folder, 'small.log'), join(folder, 'large.log')]
  writeLog(small, 1e6)
  writeLog(large, 1e7)
  const ours = (...args) => timed(process.execPath, ['--import', PRINT_PEAK, CLI, 'replay', ...args])
  const limits = ['--limit', '100/1m', '--limit', 'sliding-window:20/1s']
  const contenders = [
    () => timed('goaccess', [small, '--log-format=COMBINED', '--no-progress', '-o', join(folder, 'out.json')]),
    () => ours(small),
    () => ours(small, ...limits)
  ]
  const rounds = [0, 1, 2].map(() => contenders.map((run) => run()))
  const [peer, survey, tried] = contenders.map(
    (_, index) => rounds.map((round) => round[index]).sort((a, b) => a.seconds - b.seconds)[0]
  )
  const row = (label, { seconds, megabytes }, isCompared) => [
    label,
    seconds,
    megabytes,
    isCompared ? times(peer.seconds / seconds) : undefined
  ]
  const rows = [
    ['GoAccess, 1,000,000 lines', peer.seconds, undefined, undefined],
    row('Ours, 1,000,000 lines', survey, true),
    row('The same, trying two limits', tried, true),
    row('10,000,000 lines, trying two limits', ours(large, ...limits), false)
  ]
  chart.push(['Replay, against GoAccess', peer.seconds / survey.seconds])
  rmSync(folder, { recursive: true })
  return table(['Combined log', 'seconds', 'peak MB', 'ratio'], rows)
}
