import { once } from 'node:events'
import { connect } from 'node:net'

/** Listens on loopback. `send` writes text on a new connection, and keeps what comes back in `socket.received`. */
export async function listen(t, app) {
  const url = await app.listen({ host: '127.0.0.1', port: 0 })
  const { port } = app.server.address()
  const send = (text) => {
    const socket = Object.assign(connect(port, '127.0.0.1'), { received: '' })
    socket.ended = once(socket, 'close').catch(() => {})
    socket.on('data', (data) => {
      socket.received += data
    })
    socket.write(text)
    t.teardown(() => socket.destroy())
    return socket
  }
  return { url, send }
}

export const post = (length, body) =>
  `POST / HTTP/1.1\r\nhost: a\r\ncontent-type: text/plain\r\ncontent-length: ${length}\r\n\r\n${body}`

/** Like `statuses`, over real connections. */
export async function fetchStatuses(url, count, options) {
  const all = []
  while (all.length < count) {
    const response = await fetch(url, options)
    await response.arrayBuffer()
    all.push(response.status)
  }
  return all
}
