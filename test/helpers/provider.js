import { once } from 'node:events'
import { createServer } from 'node:http'

/** A provider on loopback that records when calls arrive. `delayMs()` is the network's share before that. */
export async function startProvider({ answer = () => {}, delayMs } = {}) {
  const arrivals = []
  const bodies = []
  const server = createServer(async (request, response) => {
    if (delayMs) await new Promise((resolve) => setTimeout(resolve, delayMs()))
    const count = arrivals.push(performance.now())
    bodies.push(Buffer.concat(await request.toArray()).toString())
    answer(response, count)
    if (!response.isEndless) response.end('ok')
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    arrivals,
    bodies,
    close: () => server.close().closeAllConnections()
  }
}

/** The most arrivals in any span. */
export function peak(arrivals, spanMs) {
  let most = 0
  for (let first = 0, last = 0; last < arrivals.length; last++) {
    while (arrivals[last] - arrivals[first] >= spanMs) first++
    most = Math.max(most, last - first + 1)
  }
  return most
}
