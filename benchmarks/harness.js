// Each contender runs in a process of its own, so that none shapes another's compiled code or heap.
// Their rounds are interleaved, so that all meet the same noise.
import { executionAsyncResource } from 'node:async_hooks'
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'

const FILE = fileURLToPath(import.meta.url)

/** Starts `subjects/<subject>.js`, whose default export takes `args` and returns the function that runs one round. */
export async function start(subject, args) {
  const child = fork(FILE, [subject, JSON.stringify(args)], { execArgv: ['--expose-gc', '--no-warnings'] })
  const exited = once(child, 'exit')
  const died = exited.then(() => Promise.reject(new Error(`${subject} ${JSON.stringify(args)} ended early`)))
  const answer = async () => (await Promise.race([once(child, 'message'), died]))[0]
  await answer()
  return {
    round(...input) {
      child.send(input)
      return answer()
    },
    async stop() {
      child.kill('SIGKILL')
      await exited
    }
  }
}

/** Every figure is a cost, and noise only adds to costs, so the lower quartile is steadier than the median. */
function lowerQuartile(values) {
  return values.toSorted((a, b) => a - b)[values.length >> 2]
}

/** Returns, for each contender, the lower quartile of each figure. `launches` repeats it all with new processes. */
export async function compare(subject, contenders, { rounds = 9, warmUp = 2, launches = 1, measure } = {}) {
  const samples = Object.fromEntries(Object.keys(contenders).map((name) => [name, []]))
  for (let launch = 0; launch < launches; launch++) {
    const workers = []
    try {
      for (const [name, args] of Object.entries(contenders)) workers.push({ name, ...(await start(subject, args)) })
      for (let round = -warmUp; round < rounds; round++) {
        for (const worker of round % 2 === 0 ? workers : workers.toReversed()) {
          const figures = await (measure ? measure(worker) : worker.round())
          if (round >= 0) samples[worker.name].push(figures)
        }
      }
    } finally {
      await Promise.all(workers.map((worker) => worker.stop()))
    }
  }
  const summary = (all) =>
    Object.fromEntries(Object.keys(all[0]).map((key) => [key, lowerQuartile(all.map((one) => one[key]))]))
  return Object.fromEntries(Object.entries(samples).map(([name, all]) => [name, summary(all)]))
}

export function format(value, digits = value < 10 ? 2 : value < 100 ? 1 : 0) {
  return value.toLocaleString('en-US', { minimumFractionDigits: digits, maximumFractionDigits: digits })
}

export function table(head, rows) {
  const cell = (value) => (typeof value === 'number' ? format(value) : (value ?? '–'))
  return [head, head.map(() => '---'), ...rows].map((row) => `| ${row.map(cell).join(' | ')} |`).join('\n')
}

export const times = (ratio) => `${format(ratio, ratio < 10 ? 2 : 0)}x`

if (process.argv[1] === FILE) {
  // If a full collection finds no tick object alive, V8 drops their shape, and process.nextTick is 5 µs a request slower
  // from then on. That strikes any contender at random, so keep one.
  globalThis.keptTick = await new Promise((resolve) => process.nextTick(() => resolve(executionAsyncResource())))
  const { default: create } = await import(`./subjects/${process.argv[2]}.js`)
  const round = await create(JSON.parse(process.argv[3]))
  process.on('message', async (input) => process.send(await round(...input)))
  process.on('disconnect', () => process.exit())
  process.send('ready')
}
