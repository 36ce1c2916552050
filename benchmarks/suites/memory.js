import { compare, start, table, times } from '../harness.js'

const FLEXIBLE = 'rate-limiter-flexible'
const ALGORITHMS = ['fixed-window', 'sliding-window', 'token-bucket', 'concurrency']

const INPUTS = [
  ['10,000 keys', {}],
  ['1 key', { keys: 1 }],
  ['10,000 keys, skewed', { spread: 'skewed' }],
  ['1,000,000 keys', { keys: 1e6 }],
  ['1,000,000 keys, skewed', { keys: 1e6, spread: 'skewed' }],
  ['A new key each time', { spread: 'new', calls: 100_000 }],
  ['Keys of 95 characters', { style: 'long' }],
  ['Keys of 305 characters', { style: 'digested', calls: 50_000 }]
]

export async function limiter(chart) {
  const rows = []
  for (const [label, input] of INPUTS) {
    const contenders = {
      peer: { library: FLEXIBLE, ...input },
      sync: { library: 'ours', sync: true, ...input },
      ...Object.fromEntries(ALGORITHMS.map((algorithm) => [algorithm, { library: 'ours', algorithm, ...input }]))
    }
    const { peer, sync, ...awaited } = await compare('limiter', contenders, {
      rounds: 5,
      launches: rows.length === 0 ? 3 : 1
    })
    const ratios = [awaited['fixed-window'], sync].map(({ ns }) => peer.ns / ns)
    if (rows.length === 0) chart.push(['acquire, in memory', ratios[0]], ['acquireSync', ratios[1]])
    rows.push([label, peer.ns, sync.ns, ...Object.values(awaited).map(({ ns }) => ns), ratios.map(times).join(' / ')])
  }
  return table(
    [
      'ns per call',
      FLEXIBLE,
      'acquireSync',
      'fixed',
      'sliding',
      'bucket',
      'concurrency + release',
      'ratio, awaited / sync'
    ],
    rows
  )
}

export async function queue() {
  const sizes = await compare('queue', { '10,000': { waiters: 10_000 }, '100,000': { waiters: 100_000 } })
  return table(
    ['ns per waiter', 'join', 'serve', 'cancel'],
    Object.entries(sizes).map(([size, ns]) => [`${size} waiters`, ...Object.values(ns)])
  )
}

async function once(args) {
  const worker = await start('footprint', args)
  const figures = await worker.round()
  await worker.stop()
  return figures
}

export async function footprint() {
  const pauses = ['longest pause, ms', 'without GC, ms']
  const sizes = []
  for (const [library, algorithm] of [
    ...ALGORITHMS.slice(0, 3).map((name) => ['ours', name]),
    ['@fastify/rate-limit'],
    [FLEXIBLE]
  ]) {
    sizes.push([algorithm ?? library, ...Object.values(await once({ task: 'size', library, algorithm }))])
  }
  const expiry = await once({ task: 'expiry' })
  const flood = Object.entries(await once({ task: 'flood' })).map(([million, figures]) => [
    `Million ${million}`,
    ...Object.values(figures)
  ])
  return [
    table(['Growing to 1,000,000 keys', 'bytes per key', ...pauses], sizes),
    table(
      ['Ten times maxKeys', 'ns per call', 'MB with the keys', ...pauses],
      [...flood, ['A million expire', undefined, expiry.leftMb, expiry.pauseMs, expiry.ownPauseMs]]
    )
  ].join('\n\n')
}
