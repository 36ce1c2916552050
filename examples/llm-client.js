import { createThrottle } from 'fastify-rate-policies/core'
import OpenAI from 'openai'

export function llmClient({ requestsPerMinute, tokensPerMinute, ...options }) {
  const throttle = createThrottle({
    limits: [
      { max: requestsPerMinute, timeWindow: '1m' },
      { name: 'tokens', max: tokensPerMinute, timeWindow: '1m' }
    ]
  })
  const fetch = throttle.fetchWith({
    // About four characters to a token, and the most that the answer may take.
    async cost(request) {
      if (!request.headers.get('content-type')?.includes('json')) return { tokens: 0 }
      const { messages, input, max_completion_tokens = 1000 } = await request.json()
      return { tokens: Math.ceil(JSON.stringify(messages ?? input ?? '').length / 4) + max_completion_tokens }
    },
    async settle(response) {
      if (!response.headers.get('content-type')?.includes('json')) return undefined
      const { usage } = await response.json()
      return { tokens: usage?.total_tokens ?? 0 }
    }
  })
  // The throttle does the retrying.
  return { throttle, openai: new OpenAI({ ...options, fetch, maxRetries: 0 }) }
}
