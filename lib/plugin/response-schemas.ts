/** The body of a refusal, for a route's `schema.response[429]` and so for @fastify/swagger. */
export const refusalSchema = {
  description: 'Rate limit exceeded',
  type: 'object',
  properties: {
    statusCode: { type: 'integer' },
    code: { type: 'string' },
    error: { type: 'string' },
    message: { type: 'string' },
    policy: { type: 'string' }
  },
  required: ['statusCode', 'error', 'message']
} as const

/** The same, with `rejectWith: 'problem'`. */
export const problemSchema = {
  description: 'Rate limit exceeded',
  type: 'object',
  properties: {
    type: { type: 'string' },
    title: { type: 'string' },
    status: { type: 'integer' },
    detail: { type: 'string' },
    'violated-policies': { type: 'array', items: { type: 'string' } }
  },
  required: ['type', 'title', 'status']
} as const
