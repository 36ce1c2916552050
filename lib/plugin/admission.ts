import type { FastifyReply } from 'fastify'
import type { Service } from '../engine/adaptive/service.js'
import type { Charge } from '../engine/charge.js'
import { LinkedList } from '../support/linked-list.js'
import { Timer } from '../support/timers.js'
import { onStatus } from './watch-reply.js'

const SWEEP_MS = 20

/** A request's place in an adaptive policy's pool. It ends as the answer begins, so a stream uses no capacity. */
export class Admission {
  readonly charge: Charge
  readonly reply: FastifyReply
  /** The same request's admission by another policy. */
  readonly earlier: Admission | undefined
  /** What the handler returned. */
  result: unknown = undefined
  previous: Admission | undefined = undefined
  next: Admission | undefined = undefined

  constructor(charge: Charge, reply: FastifyReply, earlier: Admission | undefined) {
    this.charge = charge
    this.reply = reply
    this.earlier = earlier
  }
}

/**
 * The admissions that have not ended. Nearly all end in the `onSend` hook. The rest, such as raw answers, are found by
 * looking at them now and then, which costs far less than listeners on every request.
 */
export class Admissions {
  readonly #open = new LinkedList<Admission>()
  readonly #timer = new Timer(() => this.#sweep())
  /** The configs of the routes that have been seen to answer on the raw response. Their requests do get a listener. */
  readonly #rawRoutes = new WeakSet<object>()
  #hasRawRoutes = false

  add(charge: Charge, reply: FastifyReply, earlier: Admission | undefined): Admission {
    // A long-lived request may be admitted again and again, and must not keep those that have ended.
    while (earlier !== undefined && earlier.charge.status !== 'held') earlier = earlier.earlier
    const admission = new Admission(charge, reply, earlier)
    this.#open.insertAfter(this.#open.last, admission)
    if (!this.#timer.running) this.#timer.start(SWEEP_MS)
    if (this.#hasRawRoutes && !reply.sent && !reply.raw.headersSent && this.#rawRoutes.has(reply.routeOptions.config)) {
      onStatus(reply, () => this.#end(admission))
    }
    return admission
  }

  /** Ends the request's earlier admissions too. */
  endAll(latest: Admission | undefined): void {
    for (let admission = latest; admission !== undefined; admission = admission.earlier) this.#end(admission)
  }

  #end(admission: Admission): void {
    const { charge, reply } = admission
    if (this.#open.has(admission)) this.#open.remove(admission)
    if (reply.raw.statusCode < 400) charge.release()
    else charge.refund()
  }

  #noteRawAnswer(reply: FastifyReply): void {
    this.#hasRawRoutes = true
    this.#rawRoutes.add(reply.routeOptions.config)
  }

  #sweep(): void {
    const open: Admission[] = []
    for (let admission = this.#open.first; admission !== undefined; admission = admission.next) open.push(admission)
    for (const admission of open) this.#review(admission)
    if (this.#open.first !== undefined) this.#timer.start(SWEEP_MS)
  }

  /** Ends it if the answer has begun, and sets it aside for as long as its handler waits for the upload. */
  #review(admission: Admission): void {
    const { charge, reply, result } = admission
    const { raw } = reply.request
    const pool = charge.policy.pool!
    if (charge.status !== 'held' || reply.sent || reply.raw.headersSent) {
      if (charge.status === 'held') this.#noteRawAnswer(reply)
      this.#end(admission)
    } else if (hasLeft(reply)) {
      // The handler works on, and may end without an answer.
      const end = (): void => this.#end(admission)
      if (result instanceof Promise) {
        admission.result = undefined
        result.then(end, end)
      }
      charge.limitHold()
    } else if (raw.complete === false && raw.readableFlowing !== null) {
      pool.setAside(charge.result as Service)
    } else {
      pool.resume(charge.result as Service)
    }
  }
}

function hasLeft({ raw, request }: FastifyReply): boolean {
  // Node takes the socket from a request whose `pipeline` has failed, though its client may still be there.
  const socket = request.raw.socket ?? raw.socket
  return raw.destroyed || !socket || socket.destroyed
}
