import { once } from 'node:events'
import { connect, createServer } from 'node:net'

/** A TCP relay to a local Redis that can lose a reply. */
export async function startRelay(t, targetPort) {
  const sockets = new Set()
  const relay = { losesNextReply: false, lost: 0 }
  const server = createServer((client) => {
    const upstream = connect(targetPort, '127.0.0.1')
    for (const socket of [client, upstream]) {
      sockets.add(socket)
      socket.on('error', () => {}).on('close', () => [client, upstream].map((each) => each.destroy()))
    }
    client.pipe(upstream)
    upstream.on('data', (data) => {
      if (!relay.losesNextReply) return client.write(data)
      relay.losesNextReply = false
      relay.lost++
      client.destroy()
    })
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  t.teardown(() => {
    server.close()
    for (const socket of sockets) socket.destroy()
  })
  return Object.assign(relay, { port: server.address().port })
}
