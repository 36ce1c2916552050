import { writeFileSync } from 'node:fs'
import { lengths, summary, swamped } from '../../test/helpers/simulation.js'
import { latencyChart } from '../chart.js'
import { format, start, table } from '../harness.js'
import { PATIENCE_MS, sendLoad } from '../open-loop.js'

const PEERS = ['none', '@fastify/under-pressure', 'toobusy-js', 'fixed cap']
const ONSET_MS = 2000
const { fixed } = lengths

const noisy = (more) => ({ fromMs: ONSET_MS, ...more })
const database = { pool: 10, tenants: swamped(400, fixed(25), noisy()) }
const cpu = { route: 'burn', tenants: swamped(250, fixed(4), noisy()) }
const idle = (head) => Array(200).fill(`${head} HTTP/1.1\r\nhost: a\r\nx-tenant: noisy-0\r\n`)
const uploads = idle('POST /upload').map((text) => `${text}content-type: text/plain\r\ncontent-length: 9\r\n\r\nx`)
const streams = idle('GET /stream').map((text) => `${text}\r\n`)

/** `settleMs` is how long after the onset the steady figures begin. */
const OVERLOADED = {
  'A pool of 10 connections at 25 ms': { ...database, peers: PEERS, durationMs: 12_000 },
  'The database becomes four times slower': {
    pool: 10,
    tenants: swamped(100, (_random, at) => (at < ONSET_MS ? 25 : 100)),
    peers: PEERS
  },
  '4 ms of CPU, kept-alive connections': { ...cpu, peers: PEERS },
  '4 ms of CPU, new connections': { ...cpu, keepAlive: false, peers: PEERS },
  '4 ms of CPU after an await': { ...cpu, route: 'wait-then-burn' },
  'Few requests, twenty times as heavy': {
    pool: 10,
    tenants: swamped(400, fixed(25), noisy({ perSecond: 60, lengthMs: fixed(500) })),
    settleMs: 15_000,
    durationMs: 35_000
  },
  'The pool, and 200 idle uploads and 200 streams': { ...database, idle: [...uploads, ...streams] }
}

const steady = (perSecond, lengthMs) => [{ name: 'quiet', callers: 10, perSecond, lengthMs }]
const NOT_OVERLOADED = {
  'Mixed latencies, a cold start, bursts of eight times the load': {
    tenants: steady((at) => (at % 3000 > 2700 ? 3200 : 400), lengths.mixed())
  },
  'An upstream goes from 20 to 200 ms': { tenants: steady(400, (_random, at) => (at < ONSET_MS ? 20 : 200)) }
}

async function run(protection, { durationMs = 10_000, ...scene }) {
  const server = await start('swamped', { protection, pool: scene.pool })
  const calls = await sendLoad(await server.round(), { ...scene, durationMs, seed: 1 })
  await server.stop()
  return Object.assign(calls, { durationMs })
}

const percent = (share) => `${format(100 * share, 1)}%`

function figuresOf(calls, { pool = 1, settleMs = 3000 }) {
  const span = { fromMs: ONSET_MS + settleMs, toMs: calls.durationMs }
  const { served, p99Ms } = summary(calls, { ...span, name: 'quiet' })
  const use = summary(calls, span).usefulMs / pool / (span.toMs - span.fromMs)
  const fromOnset = summary(calls, { name: 'quiet', fromMs: ONSET_MS }).served
  return [percent(served), p99Ms > PATIENCE_MS ? undefined : format(p99Ms, 0), percent(use), percent(fromOnset)]
}

function drawChart(runs) {
  const line = (label, colour, calls) => {
    const p99Of = (_, second) =>
      summary(calls, { name: 'quiet', fromMs: 1000 * second, toMs: 1000 * (second + 1) }).p99Ms
    return [label, colour, Array.from({ length: calls.durationMs / 1000 }, p99Of)]
  }
  const lines = [line('No protection', '#d9622b', runs.none), line("algorithm: 'adaptive'", '#2b7bba', runs.ours)]
  const marks = [[ONSET_MS / 1000, 'One tenant asks for three times the capacity']]
  const chart = latencyChart("Quiet tenants' latency (p99 of each second)", lines, PATIENCE_MS, marks)
  writeFileSync(new URL('../../docs/overload.svg', import.meta.url), chart)
}

async function weights() {
  const tenants = ['large', 'small'].map((name) => ({ name, perSecond: 600, lengthMs: fixed(25) }))
  const calls = await run('ours', { pool: 10, tenants })
  const [large, small] = tenants.map(({ name }) => summary(calls, { name, fromMs: 3000, toMs: 9000 }).served)
  return ['Two noisy tenants, with weights 3 and 1', `served ${format(large / small)} to 1`]
}

/** Over real sockets, open-loop from this process. */
export async function overload(_bars, drawsChart) {
  const rows = []
  for (const [label, scene] of Object.entries(OVERLOADED)) {
    const runs = {}
    for (const protection of ['ours', ...(scene.peers ?? [])]) {
      runs[protection] = await run(protection, scene)
      rows.push([protection === 'ours' ? label : '', protection, ...figuresOf(runs[protection], scene)])
    }
    if (drawsChart && label === Object.keys(OVERLOADED)[0]) drawChart(runs)
  }
  const others = [await weights()]
  for (const [label, scene] of Object.entries(NOT_OVERLOADED)) {
    others.push([label, `${format(100 * summary(await run('ours', scene), {}).refused)}% refused`])
  }
  const head = ['Overloaded', 'protection', 'quiet served', 'their p99, ms', 'capacity used', 'served, from the onset']
  return `${table(head, rows)}\n\n${table(['Other scenes', 'ours'], others)}`
}
