// CPU per request, with no sockets: raw HTTP goes to the server through streams in memory.
import { Duplex } from 'node:stream'
import { setFlagsFromString } from 'node:v8'
import { buildApp } from './apps.js'
import { keySequence } from './inputs.js'

const CONNECTIONS = 20

export default async function create({ refused = false, requests = 25_000, ...args }) {
  // After so many routes have been registered, V8 sometimes takes a request's objects for long-lived ones. That makes
  // the process three times slower, on bare Fastify too.
  if (args.routes > 1) setFlagsFromString('--no-allocation-site-pretenuring')
  const app = await buildApp({ ...args, max: refused ? 1 : undefined })
  const nextAddress = keySequence({ style: 'ipv4', ...args })
  const texts = Array.from({ length: args.routes ?? 1 }, (_, route) =>
    Buffer.from(`GET /${route} HTTP/1.1\r\nHost: localhost\r\n\r\n`)
  )
  let [unsent, unanswered, wrong, sent] = [0, 0, 0, 0]
  let onDone
  const expected = refused ? '4' : '2'

  const send = (socket) => {
    if (unsent === 0) return
    unsent--
    socket.remoteAddress = nextAddress()
    socket.push(texts[sent++ % texts.length])
  }
  const sockets = Array.from({ length: CONNECTIONS }, () => {
    const onResponse = (text, callback) => {
      if (text['HTTP/1.1 '.length] !== expected) wrong++
      callback()
      if (--unanswered === 0) onDone()
      else setImmediate(send, socket)
    }
    const socket = new Duplex({
      decodeStrings: false,
      read() {},
      write: (chunk, _encoding, callback) => (chunk.length === 0 ? callback() : onResponse(chunk, callback)),
      writev: (chunks, callback) => onResponse(chunks[0].chunk, callback)
    })
    app.server.emit('connection', socket)
    return socket
  })
  const run = (count) =>
    new Promise((resolve) => {
      ;[unsent, unanswered, wrong, onDone] = [count, count, 0, resolve]
      sockets.forEach(send)
    })

  await run(Math.max(50_000, args.keys ?? 0))
  return async () => {
    const before = process.cpuUsage()
    await run(requests)
    const { user, system } = process.cpuUsage(before)
    if (wrong > 0) throw new Error(`${wrong} responses had the wrong status`)
    return { us: (user + system) / requests }
  }
}
