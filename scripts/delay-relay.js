// Makes a server on loopback seem far away. Imported, it starts a relay in a process of its own; started, it is one.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { fileURLToPath } from 'node:url'

const FILE = fileURLToPath(import.meta.url)

/** Timers can be a millisecond or so off, so the end of each wait is spent in short naps, with reads in between. */
const TIMER_ERROR_MS = 1.5
const NAP_MS = 0.1

export async function startDelayRelay(targetPort, roundTripMs) {
  const child = fork(FILE, [targetPort, roundTripMs], { execArgv: [], env: {} })
  const exited = once(child, 'exit')
  const [port] = await once(child, 'message')
  return {
    url: `redis://127.0.0.1:${port}`,
    async stop() {
      child.kill('SIGKILL')
      await exited
    }
  }
}

/** Returns a function that writes data `delayMs` later. All share one queue, so the order is kept. */
function delayedWriter(delayMs) {
  const queue = []
  const neverNotified = new Int32Array(new SharedArrayBuffer(4))

  function writeWhatIsDue() {
    const leftMs = queue[0].dueAt - performance.now()
    if (leftMs > TIMER_ERROR_MS) return setTimeout(writeWhatIsDue, leftMs - TIMER_ERROR_MS)
    if (leftMs > 0) Atomics.wait(neverNotified, 0, 0, Math.min(leftMs, NAP_MS))
    while (queue[0]?.dueAt <= performance.now()) {
      const { socket, data } = queue.shift()
      socket.write(data)
    }
    if (queue.length > 0) setImmediate(writeWhatIsDue)
  }

  return (socket, data) => {
    queue.push({ socket, data, dueAt: performance.now() + delayMs })
    if (queue.length === 1) setImmediate(writeWhatIsDue)
  }
}

if (process.argv[1] === FILE) {
  const [targetPort, roundTripMs] = process.argv.slice(2).map(Number)
  // Replies take the whole delay. A client cannot tell, and one wait is more accurate than two.
  const writeLater = delayedWriter(roundTripMs)
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port: targetPort, host: '127.0.0.1', noDelay: true })
    client.pipe(upstream)
    upstream.on('data', (data) => writeLater(client, data))
    client.on('error', () => {}).on('close', () => upstream.destroy())
    upstream.on('error', () => {}).on('close', () => client.destroy())
  })
  server.listen(0, '127.0.0.1', () => process.send(server.address().port))
  process.on('disconnect', () => process.exit())
}
