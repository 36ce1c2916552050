// Prints what stays in the heap after logins whose key was cut from 1 MB of text. A process of its own, for a quiet heap.
import Fastify from 'fastify'
import rateLimitPlugin, { memoryStore, redisStore } from 'fastify-rate-policies'
import { Redis } from 'ioredis'

const CALLERS = 40
const PADDING = ' '.repeat(1_000_000)

const url = process.argv[2]
const client = url && new Redis(url).on('error', () => {})
const app = Fastify()
await app.register(rateLimitPlugin, { store: client ? redisStore(client) : memoryStore() })
const rateLimit = { max: 1, timeWindow: '1h', hook: 'preHandler', partitionBy: (request) => request.body.email.trim() }
app.post('/', { config: { rateLimit } }, async () => 'ok')
const logIn = (email) => app.inject({ method: 'POST', url: '/', payload: { email } })

async function heapMb() {
  await new Promise(setImmediate)
  globalThis.gc()
  return process.memoryUsage().heapUsed / 1e6
}

await logIn('first@example.com')
const before = await heapMb()
let refused = 0
for (let caller = 0; caller < CALLERS; caller++) {
  const email = `caller-number-${caller}@example.com${PADDING}`
  await logIn(email)
  if ((await logIn(email)).statusCode === 429) refused++
}
console.log(JSON.stringify({ refused, keptMb: (await heapMb()) - before }))
await app.close()
client?.disconnect()
