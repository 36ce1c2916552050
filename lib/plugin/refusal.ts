import { STATUS_CODES } from 'node:http'
import type { FastifyReply } from 'fastify'
import { type Charge, isOurFault } from '../limiter/charge.js'
import type { Lease } from '../limiter/lease.js'
import { RateLimited } from '../support/errors.js'
import type { MaybePromise } from '../support/maybe-promise.js'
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

  constructor({ statusCode = 429, rejectWith = 'json', onRejected }: Settings) {
    this.#statusCode = statusCode
    this.#style = rejectWith
    this.#onRejected = onRejected
  }

  /** Throws what the error handler should get. */
  send(
    reply: FastifyReply,
    lease: Lease,
    charges: readonly Charge[],
    onRejected: OnRejected | undefined = this.#onRejected
  ): MaybePromise<void> {
    this.#setStatus(reply, lease)
    if (onRejected === undefined) return this.#sendBody(reply, lease, charges)
    const answering = sends(reply, () => onRejected(reply.request, reply, lease))
    return answering.then((hasSent) => (hasSent ? undefined : this.#sendBody(reply, lease, charges)))
  }

  /** Sets the status and returns the usual body, for a response that is already on its way. */
  prepare(reply: FastifyReply, lease: Lease, charges: readonly Charge[]): string {
    this.#setStatus(reply, lease)
    return this.#body(reply, lease, charges)
  }

  #setStatus(reply: FastifyReply, { reason }: Lease): void {
    reply.code(isOurFault(reason) ? 503 : this.#statusCode)
    // The server is waiting for this connection to end.
    if (reason === 'closed' && reply.request.raw.httpVersionMajor === 1) reply.header('connection', 'close')
  }

  #sendBody(reply: FastifyReply, lease: Lease, charges: readonly Charge[]): void {
    if (this.#style === 'error') throw Object.assign(new RateLimited(explain(lease)), { statusCode: reply.statusCode })
    reply.send(this.#body(reply, lease, charges))
  }

  #body(reply: FastifyReply, lease: Lease, charges: readonly Charge[]): string {
    const status = reply.statusCode
    const title = STATUS_CODES[status] ?? 'Error'
    if (this.#style !== 'problem') {
      reply.type('application/json; charset=utf-8')
      // None of these parts comes from a user, or needs escaping.
      return `{"statusCode":${status},"code":"${CODE}","error":"${title}","message":"${explain(lease)}"}`
    }
    reply.type('application/problem+json; charset=utf-8')
    const problem = { type: 'about:blank', title, status, detail: explain(lease) }
    const violated = charges.filter((charge) => charge.refuses).map((charge) => charge.policy.name)
    return JSON.stringify(
      isOurFault(lease.reason) ? problem : { ...problem, type: PROBLEM_TYPE, 'violated-policies': violated }
    )
  }
}

function explain({ reason, retryAfterMs }: Lease): string {
  if (reason === 'store-unavailable') return 'The rate limit cannot be checked right now'
  if (reason === 'closed') return 'The server is shutting down'
  if (reason === 'too-costly') return 'The request costs more than the rate limit allows'
  if (retryAfterMs === undefined) return 'Too many requests at once'
  const wait = seconds(retryAfterMs)
  return `Rate limit exceeded, retry in ${wait} ${wait === 1 ? 'second' : 'seconds'}`
}

/** Runs a callback and says whether it answered. `reply.sent` stays false while an async onSend hook runs. */
async function sends(reply: FastifyReply, callback: () => unknown): Promise<boolean> {
  let hasSent = false
  const { send, then } = reply
  reply.send = (payload?: unknown) => {
    hasSent = true
    return send.call(reply, payload)
  }
  // A reply is a thenable that waits until it is sent: returning an unsent one would hang the request.
  Reflect.set(reply, 'then', undefined)
  try {
    await callback()
  } finally {
    Object.assign(reply, { send, then })
  }
  return hasSent || reply.sent || reply.raw.headersSent
}
