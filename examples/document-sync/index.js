// node examples/document-sync/index.js. The provider's hour is shrunk to two seconds, so that the limit shows.
import { randomUUID } from 'node:crypto'
import { buildProvider } from './mock-provider.js'
import { buildService } from './service.js'
import { sign } from './signature.js'

const [max, windowMs, secret] = [50, 2000, randomUUID()]
const loopback = { host: '127.0.0.1', port: 0 }

const provider = buildProvider({ max, windowMs })
const providerUrl = await provider.listen(loopback)
const service = await buildService({
  providerUrl,
  secret,
  limit: { max, timeWindow: windowMs },
  logger: { level: 'warn' }
})
const serviceUrl = await service.listen(loopback)

const reconciled = service.reconcile(Array.from({ length: 80 }, (_, index) => `old-${index}`))

const body = JSON.stringify({ event: { id: randomUUID(), eventType: 'Completed' }, data: { documentId: 'urgent' } })
for (const signature of [sign(secret, body), sign(secret, body), sign('wrong', body)]) {
  const headers = { 'content-type': 'application/json', 'x-boldsign-signature': signature }
  const response = await fetch(`${serviceUrl}/webhook`, { method: 'POST', headers, body })
  console.log(`Webhook: ${response.status} ${await response.text()}`)
}

await reconciled
const { documents, refused } = provider.seen
console.log(`The provider saw ${documents.length} calls and refused ${refused}.`)
console.log(`The urgent call was number ${documents.indexOf('urgent') + 1}.`)
await Promise.all([service.close(), provider.close()])
