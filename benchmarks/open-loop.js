// Sends requests at random times, whether or not earlier ones were answered. Raw sockets keep its own cost low.
import { once } from 'node:events'
import { connect } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { seeded } from '../test/helpers/simulation.js'

export const PATIENCE_MS = 1000
const OPEN_AT_START = 600

const open = (port) => connect({ port, host: '127.0.0.1', noDelay: true }).on('error', () => {})

function schedule(tenants, durationMs, random) {
  const calls = []
  for (const { name, callers = 1, perSecond, lengthMs, fromMs = 0 } of tenants) {
    const gapAt = (at) =>
      (-1000 * Math.log(1 - random())) / (typeof perSecond === 'function' ? perSecond(at) : perSecond)
    for (let at = fromMs + gapAt(fromMs); at < durationMs; at += gapAt(at)) {
      const caller = `${name}-${Math.floor(random() * callers)}`
      calls.push({ name, caller, at, workMs: Math.round(lengthMs(random(), at)), tookMs: Infinity, isRefused: false })
    }
  }
  return calls.sort((a, b) => a.at - b.at)
}

/** Takes tenants, and returns calls, as the simulation does. `idle` requests are sent first and never finished. */
export async function sendLoad(port, { tenants, route = 'wait', durationMs, keepAlive = true, idle = [], seed }) {
  const calls = schedule(tenants, durationMs, seeded(seed))
  const free = []
  while (keepAlive && free.length < OPEN_AT_START) {
    free.push(open(port))
    await once(free.at(-1), 'connect')
  }
  const idlers = idle.map((text) =>
    open(port).on('connect', function () {
      this.write(text)
    })
  )
  await sleep(200)

  const start = performance.now()
  const send = (call) => {
    const socket = free.pop() ?? open(port)
    const deadline = setTimeout(() => socket.resetAndDestroy(), PATIENCE_MS)
    socket.once('data', (response) => {
      clearTimeout(deadline)
      call.isRefused = response.toString('latin1', 9, 12) !== '200'
      if (!call.isRefused) call.tookMs = performance.now() - start - call.at
      if (keepAlive) free.push(socket)
      else socket.resetAndDestroy()
    })
    socket.write(`GET /${route}/${call.workMs} HTTP/1.1\r\nhost: a\r\nx-tenant: ${call.caller}\r\n\r\n`)
  }
  for (const call of calls) {
    if (call.at > performance.now() - start) await sleep(call.at - (performance.now() - start))
    send(call)
  }
  await sleep(PATIENCE_MS + 50)
  for (const socket of [...free, ...idlers]) socket.destroy()
  return calls
}
