import type { FastifyReply, FastifyRequest } from 'fastify'
import { admit } from '../limiter/admit.js'
import { type Charge, isRefused, leadOf } from '../limiter/charge.js'
import { ChargedLease, type Lease } from '../limiter/lease.js'
import type { Ledger } from '../limiter/ledger.js'
import { nextOrder, type Ticket } from '../limiter/ticket.js'
import { Space } from '../policy/key.js'
import { andThen, type MaybePromise } from '../support/maybe-promise.js'
import type { Callers } from './callers.js'
import type { Diagnostics } from './diagnostics.js'
import type { QuotaHeaders } from './headers.js'
import { dependsOnIdentity, hasFunctions, type Plan } from './plan.js'
import type { Refusals } from './refusal.js'
import { onResponseEnd } from './response-end.js'
import { followsOutcome, Stage } from './route-policy.js'
import type { Use } from './selection.js'
import { type Handler, Work } from './work.js'

export interface Services {
  readonly ledger: Ledger
  readonly callers: Callers
  readonly headers: QuotaHeaders
  readonly refusals: Refusals
  readonly diagnostics: Diagnostics
}

type Charges = readonly Charge[]

const NONE: readonly never[] = []
const same = (charges: Charges): Charges => charges

/** One request's way through the stages of its route's plan. Each step says whether the request goes on. */
export class Visit {
  readonly plan: Plan
  private readonly services: Services
  private readonly request: FastifyRequest
  private readonly reply: FastifyReply
  private uses: readonly Use[]
  /** What the request has been granted so far, or its refusal. */
  private charges: Charges = NONE
  /** It was checked as an anonymous caller's, and an identity may still come. */
  private isProvisional = false
  /** A provisional check refused it. */
  private isOnHold = false
  /** A response is on its way, though `reply.sent` may not say so yet. */
  private isAnswered = false
  private tally: 'unseen' | 'awaited' | 'recorded' = 'unseen'
  private cachedLease: Lease | undefined = undefined
  private work: Work | undefined = undefined

  constructor(plan: Plan, services: Services, request: FastifyRequest, reply: FastifyReply) {
    this.plan = plan
    this.services = services
    this.request = request
    this.reply = reply
    this.uses = plan.uses
  }

  get lease(): Lease | null {
    if (this.charges.length === 0) return null
    this.cachedLease ??= new ChargedLease(this.services.ledger, this.charges)
    return this.cachedLease
  }

  check(stage: Stage, done: (error?: Error) => void): void {
    let goesOn: MaybePromise<boolean>
    try {
      goesOn = this.decide(stage)
    } catch (error) {
      this.fail(error, done)
      return
    }
    if (goesOn === true) done()
    else if (goesOn !== false)
      goesOn.then(
        (yes) => yes && done(),
        (error: unknown) => this.fail(error, done)
      )
  }

  runHandler(handler: Handler): unknown {
    return this.work === undefined ? handler(this.request, this.reply) : this.work.run(handler)
  }

  private decide(stage: Stage): MaybePromise<boolean> {
    if (this.isAnswered) return false
    const { callers, diagnostics } = this.services
    const { pick, identityUntil } = this.plan
    // The policies of the stages from here on are checked, or checked again.
    let from = stage
    if (stage > Stage.beforeAuth && stage < identityUntil) {
      this.isProvisional ||= !callers.isIdentified(this.request)
    } else if (stage === identityUntil && this.isProvisional) {
      const hasCome = callers.isIdentified(this.request)
      if (hasCome) diagnostics.lateIdentity()
      if (hasCome || this.isOnHold) from = Stage.onRequest
      this.isProvisional = this.isOnHold = false
    }
    const picks = pick !== undefined && from === Stage.onRequest
    if (!picks && callers.isExempt === undefined) return this.charge(from, stage)
    return andThen(callers.isExempt?.(this.request), (isExempt) =>
      andThen(isExempt ? NONE : picks ? pick(this.request) : pick ? this.uses : this.plan.uses, (uses) => {
        this.uses = uses
        return this.charge(from, stage)
      })
    )
  }

  /** Asks the policies, one after the other, what the request costs them. */
  private charge(from: Stage, stage: Stage, start = 0, found?: Charge[]): MaybePromise<boolean> {
    const uses = this.uses
    let wanted = found
    for (let index = start; index < uses.length; index++) {
      const use = uses[index]!
      if (use.route.stage < from || use.route.stage > stage) continue
      const charge = this.services.callers.chargeFor(use, this.request)
      if (charge instanceof Promise) {
        return charge.then((late) => this.charge(from, stage, index + 1, late ? append(wanted, late) : wanted))
      }
      if (charge !== undefined) wanted = append(wanted, charge)
    }
    const fresh = this.charges.length === 0 ? (wanted ?? NONE) : this.keepUnchanged(wanted ?? NONE, from)
    return this.isProvisional ? this.takeProvisionally(fresh, stage) : this.take(fresh, stage)
  }

  /** Refunds the earlier charges that no longer apply, and returns the wanted ones that are still to be taken. */
  private keepUnchanged(wanted: Charges, from: Stage): Charges {
    const { ledger, headers } = this.services
    const kept = this.charges.filter((charge) => {
      const use = this.useOf(charge)
      const stays = use !== undefined && (use.route.stage < from || wanted.some((other) => asksTheSame(charge, other)))
      if (!stays) ledger.refund(charge)
      return stays
    })
    if (kept.length < this.charges.length || wanted.length > 0) headers.clear(this.reply)
    if (kept.length < this.charges.length) this.cachedLease = undefined
    this.charges = kept
    return wanted.filter((charge) => !kept.some(({ policy }) => policy === charge.policy))
  }

  private take(charges: Charges, stage: Stage): MaybePromise<boolean> {
    if (charges.length === 0) return this.accept(charges, stage)
    const { ledger } = this.services
    const answer = charges.some(hasQueue) ? admit(ledger, charges, this.ticket()) : ledger.take(charges, same)
    if (!(answer instanceof Promise)) return this.accept(answer, stage)
    // The wait is cancelled only when the client has left, and then nobody is there to answer.
    return answer.then(
      (final) => this.accept(final, stage),
      () => false
    )
  }

  /** What an identity could change neither refuses, queues nor blocks yet. The other limits do. */
  private takeProvisionally(charges: Charges, stage: Stage): MaybePromise<boolean> {
    const open = charges.filter((charge) => this.mayChange(charge))
    if (open.length === 0) return this.take(charges, stage)
    for (const charge of open) charge.blockMs = 0
    return andThen(admit(this.services.ledger, charges, { order: nextOrder(), maxWaitMs: 0 }), (answer) => {
      const refusals = answer.filter((charge) => charge.refuses)
      const isFinal = (charge: Charge): boolean =>
        charge.reason === 'store-unavailable' || !(this.mayChange(charge) || hasQueue(charge))
      if (refusals.length === 0 || refusals.some(isFinal)) return this.accept(answer, stage)
      this.hold()
      return this.take(
        charges.filter((charge) => !open.includes(charge)).map((charge) => charge.again()),
        stage
      )
    })
  }

  private mayChange(charge: Charge): boolean {
    const use = this.useOf(charge)!
    if (charge.space === Space.address && dependsOnIdentity(use)) return true
    const { callers } = this.services
    return (hasFunctions(use) || callers.exemptsByFunction) && callers.expectsIdentity(this.request)
  }

  /** A hook that serves the request before the handler, from a cache say, must not get it past its limit. */
  private hold(): void {
    if (this.isOnHold) return
    this.isOnHold = true
    const reply = this.reply
    const { send } = reply
    const serve = (payload: unknown): FastifyReply => send.call(reply, payload)
    reply.send = (payload?: unknown) => {
      if (!this.isOnHold || reply.statusCode >= 400 || payload instanceof Error) return serve(payload)
      this.check(this.plan.identityUntil, (error) => serve(error ?? payload))
      this.isAnswered = true
      return reply
    }
  }

  private accept(answer: Charges, stage: Stage): MaybePromise<boolean> {
    const { headers } = this.services
    const earlier = this.charges
    if (answer.length > 0) {
      this.charges = earlier.length === 0 ? answer : [...earlier, ...answer]
      this.cachedLease = undefined
    }
    if (this.charges.length > 0) {
      if (isRefused(answer)) return this.refuse(earlier)
      headers.write(this.reply, this.charges)
      if (this.plan.hasOtherHooks) headers.expose(this.reply)
    }
    if (this.plan.followsOutcome) this.follow(answer)
    if (stage === this.plan.lastStage) {
      this.record()
    } else if (this.tally === 'unseen') {
      // A hook may answer before the last stage.
      this.tally = 'awaited'
      onResponseEnd(this.reply, () => this.record())
    }
    return true
  }

  private refuse(earlier: Charges): MaybePromise<boolean> {
    const { ledger, headers, refusals } = this.services
    const reply = this.reply
    for (const charge of earlier) {
      if (charge.status !== 'none') charge.remaining += charge.cost
      ledger.refund(charge)
    }
    this.isOnHold = false
    this.isAnswered = true
    this.record()
    if (reply.sent) return false
    headers.write(reply, this.charges)
    if (this.plan.hasOtherHooks) headers.expose(reply)
    const { onRejected } = this.useOf(leadOf(this.charges))!.route
    return refusals.send(this.request, reply, this.lease!, this.charges, onRejected)?.then(() => false) ?? false
  }

  private follow(charges: Charges): void {
    for (const charge of charges) {
      const { route } = this.useOf(charge)!
      if (charge.status === 'none' || !followsOutcome(route)) continue
      this.work ??= new Work(this.services.ledger, this.request, this.reply)
      this.work.follow(charge, route)
    }
  }

  private ticket(): Ticket {
    return {
      order: nextOrder(),
      watch: (cancel) => onResponseEnd(this.reply, cancel),
      surrender: () => {
        const earlier = this.charges
        this.charges = NONE
        this.services.ledger.refundAll(earlier)
        return earlier.map((charge) => charge.again())
      }
    }
  }

  private record(): void {
    if (this.tally === 'recorded') return
    this.tally = 'recorded'
    this.services.ledger.record(this.charges, this.request)
  }

  /** A request that fails in one of its policies' functions spends nothing. */
  private fail(error: unknown, done: (error?: Error) => void): void {
    if (!isRefused(this.charges)) {
      this.services.ledger.refundAll(this.charges)
      this.services.headers.clear(this.reply)
      this.charges = NONE
    }
    this.isOnHold = false
    // Fastify would take a falsy error for success.
    done((error || new Error('A rate limit function failed without a reason')) as Error)
  }

  private useOf({ policy }: Charge): Use | undefined {
    return this.uses.find(({ route }) => route.policy === policy)
  }
}

/** An empty array would allocate room for seventeen on its first push. */
function append(charges: Charge[] | undefined, charge: Charge): Charge[] {
  if (charges === undefined) return [charge]
  charges.push(charge)
  return charges
}

function hasQueue({ policy }: Charge): boolean {
  return policy.queue !== undefined
}

function asksTheSame(a: Charge, b: Charge): boolean {
  return a.policy === b.policy && a.space === b.space && a.key === b.key && a.max === b.max && a.cost === b.cost
}
