import type { FastifyReply, FastifyRequest } from 'fastify'
import { admit } from '../limiter/admit.js'
import { type Charge, type Charges, isRefused, leadOf } from '../limiter/charge.js'
import { ChargedLease, type Lease } from '../limiter/lease.js'
import type { Ledger } from '../limiter/ledger.js'
import { nextOrder, type Ticket } from '../limiter/ticket.js'
import { andThen, type MaybePromise } from '../support/maybe-promise.js'
import type { Callers } from './callers.js'
import type { Diagnostics } from './diagnostics.js'
import type { QuotaHeaders } from './headers.js'
import type { Plan } from './plan.js'
import type { Refusals } from './refusal.js'
import { onResponseEnd } from './response-end.js'
import type { Done } from './route-context.js'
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

const NONE: readonly never[] = []
const same = (charges: Charges): Charges => charges

/**
 * One request's way through the stages of its route's plan: select, charge, take, accept or refuse. Each step says
 * whether the request goes on. Its members are not #private, which would slow every request's construction.
 */
export class Visit {
  readonly plan: Plan
  protected readonly services: Services
  protected readonly request: FastifyRequest
  protected readonly reply: FastifyReply
  protected uses: readonly Use[]
  /** What the request has been granted so far, or its refusal. */
  protected charges: Charges = NONE
  private tally: 'unseen' | 'awaited' | 'recorded' = 'unseen'
  private knownLease: Lease | undefined = undefined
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
    this.knownLease ??= new ChargedLease(this.charges)
    return this.knownLease
  }

  check(stage: Stage, done: Done): void {
    let goesOn: MaybePromise<boolean>
    try {
      goesOn = this.select(stage, stage)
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

  /** Checks the policies of the stages `from` to `stage`. */
  protected select(from: Stage, stage: Stage): MaybePromise<boolean> {
    const { isExempt } = this.services.callers
    const { pick } = this.plan
    const picks = pick !== undefined && from === Stage.onRequest
    if (!picks && isExempt === undefined) return this.charge(from, stage)
    return andThen(isExempt?.(this.request), (exempt) =>
      andThen(exempt ? NONE : picks ? pick(this.request) : pick ? this.uses : this.plan.uses, (uses) => {
        this.uses = uses
        return this.charge(from, stage)
      })
    )
  }

  /** Asks the policies, one after the other, what the request costs them. */
  private charge(from: Stage, stage: Stage, start = 0, found?: Charge[]): MaybePromise<boolean> {
    const { uses } = this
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
    return this.take(this.charges.length === 0 ? (wanted ?? NONE) : this.keepUnchanged(wanted ?? NONE, from), stage)
  }

  protected take(charges: Charges, stage: Stage): MaybePromise<boolean> {
    if (charges.length === 0) return this.accept(charges, stage)
    const { ledger } = this.services
    const answer = this.plan.hasQueue ? admit(charges, this.ticket()) : ledger.take(charges, same)
    if (!(answer instanceof Promise)) return this.accept(answer, stage)
    // The wait is cancelled only when the client has left, and then nobody is there to answer.
    return answer.then(
      (final) => this.accept(final, stage),
      () => false
    )
  }

  protected accept(answer: Charges, stage: Stage): MaybePromise<boolean> {
    const earlier = this.charges
    if (answer.length > 0) this.keep(earlier.length === 0 ? answer : [...earlier, ...answer])
    if (isRefused(answer)) return this.refuse(earlier)
    this.writeHeaders()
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

  protected sendRefusal(): MaybePromise<boolean> {
    const { onRejected } = this.useOf(leadOf(this.charges))!.route
    return this.services.refusals.send(this.reply, this.lease!, this.charges, onRejected)?.then(() => false) ?? false
  }

  protected outlastsRefusal(_charge: Charge): boolean {
    return false
  }

  protected useOf({ policy }: Charge): Use | undefined {
    return this.uses.find(({ route }) => route.policy === policy)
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
    if (kept.length < this.charges.length || wanted.length > 0) headers.clear(this.reply, wanted)
    if (kept.length < this.charges.length) this.keep(kept)
    return wanted.filter((charge) => !kept.some(({ policy }) => policy === charge.policy))
  }

  private refuse(earlier: Charges): MaybePromise<boolean> {
    for (const charge of earlier) {
      if (this.outlastsRefusal(charge)) continue
      if (charge.status !== 'none') charge.remaining += charge.cost
      this.services.ledger.refund(charge)
    }
    this.record()
    this.writeHeaders()
    return this.reply.sent ? false : this.sendRefusal()
  }

  private writeHeaders(): void {
    if (this.charges.length === 0) return
    this.services.headers.write(this.reply, this.charges)
    if (this.plan.hasOtherHooks) this.services.headers.expose(this.reply)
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
      surrender: () => this.giveUp().map((charge) => charge.again())
    }
  }

  private keep(charges: Charges): void {
    this.charges = charges
    this.knownLease = undefined
  }

  private giveUp(): Charges {
    const earlier = this.charges
    this.keep(NONE)
    this.services.ledger.refundAll(earlier)
    return earlier
  }

  private record(): void {
    if (this.tally === 'recorded') return
    this.tally = 'recorded'
    this.services.ledger.record(this.charges, this.request)
  }

  /** A request that fails in one of its policies' functions spends nothing. */
  protected fail(error: unknown, done: Done): void {
    if (!isRefused(this.charges)) {
      this.giveUp()
      this.services.headers.clear(this.reply, NONE)
    }
    // Fastify would take a falsy error for success.
    done((error || new Error('A rate limit function failed without a reason')) as Error)
  }
}

/** An empty array would allocate room for seventeen on its first push. */
function append(charges: Charge[] | undefined, charge: Charge): Charge[] {
  if (charges === undefined) return [charge]
  charges.push(charge)
  return charges
}

function asksTheSame(a: Charge, b: Charge): boolean {
  return a.policy === b.policy && a.space === b.space && a.key === b.key && a.max === b.max && a.cost === b.cost
}
