import type { FastifyReply, FastifyRequest } from 'fastify'
import type { Charge } from '../engine/charge.js'
import { andThen, attempt, isThenable } from '../support/maybe-promise.js'
import { onResponseEnd } from './response-end.js'
import type { RoutePolicy } from './route-policy.js'

export type Handler = (request: FastifyRequest, reply: FastifyReply) => unknown

/** Follows a request to its end, for the charges that depend on it: concurrency permits and those with `count`. */
export class Work {
  private readonly request: FastifyRequest
  private readonly reply: FastifyReply
  private open: { charge: Charge; routePolicy: RoutePolicy }[] = []
  private handler: 'waiting' | 'promise' | 'callback' | 'ended' = 'waiting'
  private isOver = false
  /** More than shadow policies depend on it. */
  private isEnforced = false
  private hasLeft = false
  private hasSent = false
  /** Fastify's handlerTimeout has answered in the handler's place. */
  private hasTimedOut = false

  constructor(request: FastifyRequest, reply: FastifyReply) {
    this.request = request
    this.reply = reply
    onResponseEnd(reply, () => {
      this.isOver = true
      this.hasLeft = !reply.raw.writableEnded
      this.review()
    })
  }

  follow(charge: Charge, routePolicy: RoutePolicy): void {
    this.isEnforced ||= !charge.policy.isShadow
    this.open.push({ charge, routePolicy })
    this.review()
  }

  run(handler: Handler): unknown {
    // Its permits have gone back, so it may not start.
    if (this.isOver && this.isEnforced) return undefined
    this.watchReply()
    this.handler = 'promise'
    const end = (): void => {
      this.handler = 'ended'
      this.review()
    }
    let result: unknown
    try {
      result = handler(this.request, this.reply)
    } catch (error) {
      end()
      throw error
    }
    if (result === this.reply || !isThenable(result)) {
      this.handler = 'callback'
      this.review()
      return result
    }
    // Some thenables, such as query builders, run again on each `then`.
    const promise = Promise.resolve(result)
    promise.then(end, end)
    return promise
  }

  private watchReply(): void {
    const reply = this.reply
    const { send, hijack } = reply
    reply.send = (payload?: unknown) => {
      if (payload instanceof Error && (payload as { code?: unknown }).code === 'FST_ERR_HANDLER_TIMEOUT') {
        this.hasTimedOut = true
      }
      // Until the timeout's response is out, a send is the error handler's.
      if (!this.hasTimedOut || this.isOver || reply.sent) this.onSend()
      return send.call(reply, payload)
    }
    reply.hijack = () => {
      this.onSend()
      return hijack.call(reply)
    }
  }

  private onSend(): void {
    this.hasSent = true
    this.review()
  }

  private isWorking(): boolean {
    // A handler that returns the reply never settles once its client has left.
    if (this.handler === 'promise') return !(this.hasLeft && this.hasSent)
    // One that finished the response without `send` wrote to the raw reply.
    return this.handler === 'callback' && !this.hasSent && (this.hasLeft || this.hasTimedOut)
  }

  private review(): void {
    if (!this.isOver) return
    const isWorking = this.isWorking()
    const open = this.open
    this.open = []
    for (const entry of open) {
      const { charge, routePolicy } = entry
      if (!charge.policy.isConcurrency) {
        this.count(charge, routePolicy)
      } else if (isWorking) {
        charge.limitHold()
        this.open.push(entry)
      } else {
        charge.release()
      }
    }
  }

  private count(charge: Charge, routePolicy: RoutePolicy): void {
    if (charge.status === 'none') return
    const conclude = (counts: unknown): unknown => (counts ? charge.count() : charge.refund())
    // The response has gone, so no error handler can hear of this. Keeping the charge is the safe side.
    const fail = (err: unknown): void => {
      this.request.log.error(
        { err, code: 'FST_RATE_COUNT_FAILED' },
        `The count function of ${routePolicy.place} failed`
      )
    }
    attempt(() => andThen(this.counts(routePolicy), conclude), fail)
  }

  private counts({ count }: RoutePolicy): unknown {
    // Hanging up must not be a way to try a password, or to have work done, for free.
    if (this.hasLeft) return count === 'failed' || this.handler !== 'waiting'
    if (typeof count === 'function') return count(this.request, this.reply)
    const { statusCode } = this.reply
    return count === 'failed' ? statusCode >= 400 && statusCode < 500 : statusCode < 400
  }
}
