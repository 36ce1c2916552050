// An e-signature API with BoldSign's limit and headers: 2,000 calls an hour, or 50 in the sandbox.
// It counts by itself, so that it is a fair judge of the throttle.
import Fastify from 'fastify'

export function buildProvider({ max = 2000, windowMs = 3_600_000 } = {}) {
  const app = Fastify()
  const seen = { documents: [], refused: 0 }
  let calls = []

  app.get('/v1/document/properties', async (request, reply) => {
    const now = Date.now()
    calls = calls.filter((time) => time > now - windowMs)
    const isAllowed = calls.length < max
    if (isAllowed) calls.push(now)
    reply.headers({
      'x-rate-limit-limit': '1h',
      'x-rate-limit-remaining': max - calls.length,
      'x-rate-limit-reset': new Date(calls[0] + windowMs).toISOString().replace('Z', '0000Z')
    })
    if (!isAllowed) {
      seen.refused++
      return reply.code(429).send({ error: 'API calls quota exceeded' })
    }
    seen.documents.push(request.query.documentId)
    return { documentId: request.query.documentId, status: 'Completed' }
  })

  return app.decorate('seen', seen)
}
