import { once } from 'node:events'
import { connect, createServer } from 'node:net'

/** A TCP relay to a local Redis. Between `hold` and `release`, commands get through and their replies do not. */
export async function startHoldingRelay(t, targetPort) {
  const upstreams = []
  const server = createServer((client) => {
    const upstream = connect(targetPort, '127.0.0.1')
    upstreams.push(upstream)
    client.pipe(upstream)
    upstream.on('data', (data) => client.write(data))
    client.on('error', () => {}).on('close', () => upstream.destroy())
    upstream.on('error', () => {}).on('close', () => client.destroy())
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  t.teardown(() => {
    server.close()
    for (const upstream of upstreams) upstream.destroy()
  })
  return {
    url: `redis://127.0.0.1:${server.address().port}`,
    hold: () => upstreams.map((upstream) => upstream.pause()),
    release: () => upstreams.map((upstream) => upstream.resume())
  }
}
