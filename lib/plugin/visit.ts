import type { FastifyReply, FastifyRequest } from 'fastify'
import { acquire } from '../engine/acquire.js'
import { record, take } from '../engine/ask.js'
import { type Call, nextArrival } from '../engine/call.js'
import { Charge, type Charges, type Claims, isRefused, leadOf, refundAll } from '../engine/charge.js'
import { ChargedLease, type Lease } from '../engine/lease.js'
import type { PolicyClaim } from '../engine/policy.js'
import { andThen, type MaybePromise } from '../support/maybe-promise.js'
import type { Callers } from './callers.js'
import type { Diagnostics } from './diagnostics.js'
import type { QuotaHeaders } from './headers.js'
import type { Plan } from './plan.js'
import type { Refusals } from './refusal.js'
import { onResponseEnd } from './response-end.js'
import type { Done } from './route-context.js'
import { followsOutcome, hasFunctions, type RoutePolicy, Stage } from './route-policy.js'
import { type Handler, Work } from './work.js'

export interface Services {
  readonly callers: Callers
  readonly headers: QuotaHeaders
  readonly refusals: Refusals
  readonly diagnostics: Diagnostics
}

const NONE: readonly never[] = []

/**
 * One request's way through the stages of its route's plan: select, charge, take, accept or refuse. Each step says
 * whether the request goes on. Its members are not #private, which would slow every request's construction. Steps
 * that need closures are methods of their own, as V8 prepares a function's closures on every call, used or not.
 */
export class Visit {
  readonly plan: Plan
  protected readonly services: Services
  protected readonly request: FastifyRequest
  protected readonly reply: FastifyReply
  protected policies: readonly RoutePolicy[]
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
    this.policies = plan.policies
  }

  get lease(): Lease | null {
    if (this.charges.length === 0) return null
    this.knownLease ??= ChargedLease.of(this.charges)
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
    else if (goesOn !== false) this.finishLater(goesOn, done)
  }

  private finishLater(goesOn: Promise<boolean>, done: Done): void {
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
    const isFixed = this.services.callers.isExempt === undefined && this.plan.pick === undefined
    return isFixed ? this.charge(from, stage, 0, undefined) : this.selectByFunctions(from, stage)
  }

  private selectByFunctions(from: Stage, stage: Stage): MaybePromise<boolean> {
    const { pick, policies } = this.plan
    const choose = (isExempt: unknown): MaybePromise<readonly RoutePolicy[]> => {
      if (isExempt) return NONE
      if (pick === undefined) return policies
      return from === Stage.onRequest ? pick(this.request) : this.policies
    }
    return andThen(andThen(this.services.callers.isExempt?.(this.request), choose), (chosen) => {
      this.policies = chosen
      return this.charge(from, stage, 0, undefined)
    })
  }

  /** Asks the policies from `start` on, one after the other, what the request costs them. */
  private charge(from: Stage, stage: Stage, start: number, found: PolicyClaim[] | undefined): MaybePromise<boolean> {
    const { policies, request } = this
    const { callers } = this.services
    let wanted = found
    for (let index = start; index < policies.length; index++) {
      const policy = policies[index]!
      if (policy.stage < from || policy.stage > stage) continue
      if (hasFunctions(policy)) return this.chargeByFunctions(from, stage, index, wanted)
      wanted = append(wanted, callers.claimFor(policy, request))
    }
    return this.take(this.charges.length === 0 ? (wanted ?? NONE) : this.keepUnchanged(wanted ?? NONE, from), stage)
  }

  private chargeByFunctions(
    from: Stage,
    stage: Stage,
    index: number,
    wanted: PolicyClaim[] | undefined
  ): MaybePromise<boolean> {
    return andThen(this.services.callers.computeClaim(this.policies[index]!, this.request), (charge) =>
      this.charge(from, stage, index + 1, charge === undefined ? wanted : append(wanted, charge))
    )
  }

  protected take(charges: Claims, stage: Stage): MaybePromise<boolean> {
    const answer = this.ask(charges, undefined)
    return Array.isArray(answer) ? this.accept(answer, stage) : this.acceptLater(answer as Promise<Charges>, stage)
  }

  protected ask(charges: Claims, maxWaitMs: number | undefined): MaybePromise<Charges> {
    if (charges.length === 0) return NONE
    return this.plan.hasQueue ? acquire(charges, this.ticket(maxWaitMs)) : take(charges)
  }

  /** The wait is cancelled only when the client has left, and then nobody is there to answer. */
  private acceptLater(answer: Promise<Charges>, stage: Stage): Promise<boolean> {
    return answer.then(
      (final) => this.accept(final, stage),
      (error: unknown) => (error === undefined ? false : Promise.reject(error))
    )
  }

  protected accept(answer: Charges, stage: Stage): MaybePromise<boolean> {
    const earlier = this.charges
    if (answer.length > 0) this.keep(earlier.length === 0 ? answer : [...earlier, ...answer])
    if (isRefused(answer)) return this.refuse(earlier)
    this.writeHeaders()
    if (this.plan.followsOutcome) this.follow(answer)
    if (this.isDecided(stage)) this.record()
    else if (this.tally === 'unseen') this.recordAtEnd()
    return true
  }

  protected isDecided(stage: Stage): boolean {
    return stage >= this.plan.decidedAt
  }

  protected sendRefusal(): MaybePromise<boolean> {
    const { onRejected } = this.policyOf(leadOf(this.charges))!
    return this.services.refusals.send(this.reply, this.charges, onRejected)?.then(() => false) ?? false
  }

  protected outlastsRefusal(_charge: Charge): boolean {
    return false
  }

  protected policyOf({ policy }: Charge | PolicyClaim): RoutePolicy | undefined {
    for (const each of this.policies) if (each.policy === policy) return each
    return undefined
  }

  /** Refunds the earlier charges that no longer apply, and returns the wanted ones that are still to be taken. */
  private keepUnchanged(wanted: Claims, from: Stage): Claims {
    const { headers } = this.services
    let kept: Charge[] | undefined
    for (const charge of this.charges) {
      const policy = this.policyOf(charge)
      if (policy !== undefined && (policy.stage < from || asksTheSame(charge.claim, wanted)))
        kept = append(kept, charge)
      else charge.refund()
    }
    const hasLost = (kept?.length ?? 0) < this.charges.length
    if (hasLost || wanted.length > 0) headers.clear(this.reply, wanted)
    if (hasLost) this.keep(kept ?? NONE)
    return kept === undefined || wanted.length === 0
      ? wanted
      : wanted.filter(
          (charge) =>
            !asksTheSame(
              charge,
              kept.map(({ claim }) => claim)
            )
        )
  }

  private refuse(earlier: Charges): MaybePromise<boolean> {
    for (const charge of earlier) {
      if (this.outlastsRefusal(charge)) continue
      const { claim, result, status } = charge
      const restored = new Charge(claim, { ...result, remaining: result.remaining + claim.cost }, false)
      if (status !== 'none') this.keep(this.charges.map((each) => (each === charge ? restored : each)))
      charge.refund()
    }
    this.record()
    this.writeHeaders()
    return this.reply.sent ? false : this.sendRefusal()
  }

  private writeHeaders(): void {
    if (this.charges.length === 0) return
    this.services.headers.write(this.reply, this.charges)
    if (this.plan.hasOnRequestHooks) this.services.headers.expose(this.reply)
  }

  private follow(charges: Charges): void {
    for (const charge of charges) {
      const policy = this.policyOf(charge)!
      if (charge.status === 'none' || !followsOutcome(policy)) continue
      this.work ??= new Work(this.request, this.reply)
      this.work.follow(charge, policy)
    }
  }

  private ticket(maxWaitMs: number | undefined): Call {
    return {
      priority: 0,
      arrival: nextArrival(),
      maxWaitMs,
      watch: (cancel) => onResponseEnd(this.reply, cancel),
      surrender: () => this.giveUp().map((charge) => charge.claim.with())
    }
  }

  private keep(charges: Charges): void {
    this.charges = charges
    this.knownLease = undefined
  }

  private giveUp(): Charges {
    const earlier = this.charges
    this.keep(NONE)
    refundAll(earlier)
    return earlier
  }

  /** A hook may answer before the last stage. */
  private recordAtEnd(): void {
    this.tally = 'awaited'
    onResponseEnd(this.reply, () => this.record())
  }

  private record(): void {
    if (this.tally === 'recorded') return
    this.tally = 'recorded'
    record(this.charges, this.request)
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
function append<T>(charges: T[] | undefined, charge: T): T[] {
  if (charges === undefined) return [charge]
  charges.push(charge)
  return charges
}

function asksTheSame({ policy, space, key, max, cost }: PolicyClaim, others: Claims): boolean {
  const other = others.find((each) => each.policy === policy)
  return other?.space === space && other.key === key && other.max === max && other.cost === cost
}
