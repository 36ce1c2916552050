import { STATUS_CODES } from 'node:http'
import type { FastifyReply, FastifyRequest } from 'fastify'
import type { Charge } from '../limiter/charge.js'
import type { Lease } from '../limiter/lease.js'
import { RateLimited } from '../support/errors.js'
import { andThen, type MaybePromise } from '../support/maybe-promise.js'
import { seconds } from './headers.js'
import type { Settings } from './options.js'
import type { OnRejected } from './schemas.js'

const CODE = 'FST_RATE_LIMITED'
const PROBLEM_TYPE = 'https://iana.org/assignments/http-problem-types#quota-exceeded'

/** The body of a refusal, for a route's `schema.response[429]` and so for @fastify/swagger. */
export const refusalSchema = {
  description: 'Rate limit exceeded',
  type: 'object',
  properties: {
    statusCode: { type: 'integer' },
    code: { type: 'string' },
    error: { type: 'string' },
    message: { type: 'string' }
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

/** Answers refused requests. Bodies go out as text, which no response schema touches. */
export class Refusals {
  readonly #statusCode: number
  readonly #style: NonNullable<Settings['rejectWith']>
  readonly #onRejected: OnRejected | undefined
  /** A flood gets the same answer for a second at a time. */
  #last = { message: '', body: '', reason: undefined as Lease['reason'], retryAfter: -1 }

  constructor({ statusCode = 429, rejectWith = 'json', onRejected }: Settings) {
    this.#statusCode = statusCode
    this.#style = rejectWith
    this.#onRejected = onRejected
  }

  /** Throws what the error handler should get. */
  send(
    request: FastifyRequest,
    reply: FastifyReply,
    lease: Lease,
    charges: readonly Charge[],
    onRejected: OnRejected | undefined = this.#onRejected
  ): MaybePromise<void> {
    const { reason, retryAfterMs } = lease
    const isOurFault = reason === 'store-unavailable' || reason === 'closed'
    const status = isOurFault ? 503 : this.#statusCode
    const retryAfter = retryAfterMs === undefined ? -1 : seconds(retryAfterMs)
    reply.code(status)
    if (onRejected === undefined) return this.#sendBody(reply, status, reason, retryAfter, charges)
    return andThen(
      sends(reply, () => onRejected(request, reply, lease)),
      (hasSent) => (hasSent ? undefined : this.#sendBody(reply, reply.statusCode, reason, retryAfter, charges, true))
    )
  }

  #sendBody(
    reply: FastifyReply,
    status: number,
    reason: Lease['reason'],
    retryAfter: number,
    charges: readonly Charge[],
    isCustomised = false
  ): void {
    if (isCustomised || reason !== this.#last.reason || retryAfter !== this.#last.retryAfter) {
      const message = explain(reason, retryAfter)
      const body = JSON.stringify({ statusCode: status, code: CODE, error: STATUS_CODES[status] ?? 'Error', message })
      this.#last = { message, body, reason: isCustomised ? undefined : reason, retryAfter }
    }
    const { message, body } = this.#last
    if (this.#style === 'json') {
      reply.type('application/json; charset=utf-8').send(body)
    } else if (this.#style === 'error') {
      throw Object.assign(new RateLimited(message), { statusCode: status })
    } else {
      const violated = charges.filter((charge) => charge.refuses).map((charge) => charge.policy.name)
      const isQuota = reason !== 'store-unavailable' && reason !== 'closed'
      const problem = { type: isQuota ? PROBLEM_TYPE : 'about:blank', title: STATUS_CODES[status] ?? 'Error', status }
      const details = { detail: message, 'violated-policies': isQuota ? violated : undefined }
      reply.type('application/problem+json; charset=utf-8').send(JSON.stringify({ ...problem, ...details }))
    }
  }
}

function explain(reason: Lease['reason'], retryAfter: number): string {
  if (reason === 'store-unavailable') return 'The rate limit cannot be checked right now'
  if (reason === 'closed') return 'The server is shutting down'
  if (reason === 'too-costly') return 'The request costs more than the rate limit allows'
  if (retryAfter < 0) return 'Too many requests at once'
  return `Rate limit exceeded, retry in ${retryAfter} second${retryAfter === 1 ? '' : 's'}`
}

/** Runs a callback and says whether it answered. `reply.sent` stays false while an async onSend hook runs. */
function sends(reply: FastifyReply, callback: () => unknown): MaybePromise<boolean> {
  let hasSent = false
  const { send, then } = reply
  reply.send = (payload?: unknown) => {
    hasSent = true
    return send.call(reply, payload)
  }
  // A reply is a thenable that waits until it is sent: returning an unsent one would hang the request.
  Reflect.set(reply, 'then', undefined)
  return andThen(callback(), () => {
    Object.assign(reply, { send, then })
    return hasSent || reply.sent || reply.raw.headersSent
  })
}
