// Keeps documents' statuses in step with the provider: at once when a webhook says so, and by a slow reconciliation.
import Fastify from 'fastify'
import rateLimitPlugin from 'fastify-rate-policies'
import { isSigned } from './signature.js'

const URGENT = 1

export async function buildService({ providerUrl, secret, store, limit = { max: 2000, timeWindow: '1h' }, logger }) {
  const app = Fastify({ logger })
  const statuses = new Map()

  await app.register(rateLimitPlugin, {
    store,
    global: { max: 100, timeWindow: '1 minute' },
    policies: {
      // The provider sends bursts from a few addresses, and a refused event comes back only much later.
      webhook: { max: 6000, timeWindow: '1 minute', partitionBy: 'ip' },
      // One permit per event id is a duplicate filter, and on Redis it holds across replicas.
      events: { max: 1, timeWindow: '1 day', partitionBy: () => undefined }
    },
    throttles: { provider: { limits: [limit, { algorithm: 'concurrency', max: 4 }] } }
  })
  const provider = app.rateLimits.throttle('provider')

  /** Returns or throws the response, so that the throttle reads its status and headers. */
  async function refresh(documentId) {
    const response = await fetch(`${providerUrl}/v1/document/properties?${new URLSearchParams({ documentId })}`)
    const body = await response.text()
    if (!response.ok) throw Object.assign(new Error(`The provider answered ${response.status}`), { response })
    statuses.set(documentId, JSON.parse(body).status)
    return response
  }

  app.get('/documents/:id', async (request, reply) => {
    const status = statuses.get(request.params.id)
    return status === undefined ? reply.code(404).send({ error: 'Not synced yet' }) : { status }
  })

  await app.register(async (webhooks) => {
    // The signature covers the bytes as they were sent.
    webhooks.removeAllContentTypeParsers()
    webhooks.addContentTypeParser('application/json', { parseAs: 'buffer' }, async (_request, body) => body)
    webhooks.useRateLimit({ policy: 'webhook', global: false })

    webhooks.post('/webhook', async (request, reply) => {
      if (!isSigned(secret, request.body ?? '', request.headers['x-boldsign-signature'])) return reply.code(401).send()
      const { event, data } = JSON.parse(request.body)
      if (data?.documentId === undefined) return { ignored: true }
      const firstTime = await app.rateLimits.limiter('events').acquire(event.id)
      if (!firstTime.allowed) return { duplicate: true }
      // Not awaited: the provider wants its answer now, and the call may have to wait its turn.
      provider
        .schedule(() => refresh(data.documentId), { priority: URGENT })
        .catch((err) => {
          request.log.error({ err }, 'Could not refresh the document. The next reconciliation will')
          firstTime.refund()
        })
      return { accepted: true }
    })
  })

  return app.decorate('reconcile', (documentIds) =>
    provider.consume(documentIds, refresh, {
      onError: (err, documentId) => app.log.error({ err, documentId }, 'Could not reconcile the document')
    })
  )
}
