import { STATUS_CODES } from 'node:http'
import type { FastifyReply } from 'fastify'
import { type Charge, type Charges, leadOf } from '../engine/charge.js'
import { isOurFault } from '../engine/events.js'
import { RateLimited } from '../options/errors.js'
import type { MaybePromise } from '../support/maybe-promise.js'
import { seconds } from './headers.js'
import type { Settings } from './options.js'
import type { OnRejected } from './schemas.js'

const CODE = 'FST_RATE_LIMITED'
const PROBLEM_TYPE = 'https://iana.org/assignments/http-problem-types#quota-exceeded'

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
    charges: Charges,
    onRejected: OnRejected | undefined = this.#onRejected
  ): MaybePromise<void> {
    this.#setStatus(reply, leadOf(charges))
    if (onRejected === undefined) return this.#sendBody(reply, charges)
    const answering = sends(reply, () => onRejected(reply.request, reply, reply.request.rateLimit!))
    return answering.then((hasSent) => (hasSent ? undefined : this.#sendBody(reply, charges)))
  }

  /** Sets the status and returns the usual body, for a response that is already on its way. */
  prepare(reply: FastifyReply, charges: Charges): string {
    this.#setStatus(reply, leadOf(charges))
    return this.#body(reply, charges)
  }

  #setStatus(reply: FastifyReply, { reason }: Charge): void {
    reply.code(isOurFault(reason) ? 503 : this.#statusCode)
    // The server is waiting for this connection to end.
    if (reason === 'closed' && reply.request.raw.httpVersionMajor === 1) reply.header('connection', 'close')
  }

  #sendBody(reply: FastifyReply, charges: Charges): void {
    if (this.#style === 'error')
      throw Object.assign(new RateLimited(explain(leadOf(charges))), { statusCode: reply.statusCode })
    reply.send(this.#body(reply, charges))
  }

  #body(reply: FastifyReply, charges: Charges): string {
    const status = reply.statusCode
    const lead = leadOf(charges)
    if (this.#style !== 'problem') {
      reply.type('application/json; charset=utf-8')
      // No part of the message comes from a user, or needs escaping.
      return `${openingOf(status)},"message":"${explain(lead)}"}`
    }
    reply.type('application/problem+json; charset=utf-8')
    const problem = { type: 'about:blank', title: titleOf(status), status, detail: explain(lead) }
    const violated = charges.filter((charge) => charge.refuses).map((charge) => charge.policy.name)
    return JSON.stringify(
      isOurFault(lead.reason) ? problem : { ...problem, type: PROBLEM_TYPE, 'violated-policies': violated }
    )
  }
}

function titleOf(status: number): string {
  return STATUS_CODES[status] ?? 'Error'
}

const openings: string[] = []

function openingOf(statusCode: number): string {
  openings[statusCode] ??= JSON.stringify({ statusCode, code: CODE, error: titleOf(statusCode) }).slice(0, -1)
  return openings[statusCode]
}

function explain({ reason, retryAfterMs }: Charge): string {
  if (reason === 'store-unavailable') return 'The rate limit cannot be checked right now'
  if (reason === 'closed') return 'The server is shutting down'
  if (reason === 'too-costly') return 'The request costs more than the rate limit allows'
  if (retryAfterMs === undefined) return 'Too many requests at once'
  const wait = seconds(retryAfterMs)
  return wait === 1 ? 'Rate limit exceeded, retry in 1 second' : `Rate limit exceeded, retry in ${wait} seconds`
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
