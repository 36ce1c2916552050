import { Readable } from 'node:stream'
import { type Charge, type Charges, type Claims, isRefused } from '../engine/charge.js'
import { Space } from '../options/key.js'
import { andThen, attempt, type MaybePromise } from '../support/maybe-promise.js'
import type { Done, SendDone } from './route-context.js'
import { hasFunctions, type RoutePolicy, Stage } from './route-policy.js'
import { Visit } from './visit.js'

/** Headers that describe the response that a refusal replaces. */
const STALE_HEADER =
  /^(content-(?!security)|etag$|last-modified$|cache-control$|expires$|location$|set-cookie$|www-authenticate$)/

/**
 * A visit to a route whose later hooks may identify the caller. Until then the request counts as an anonymous one,
 * and a refusal that an identity could undo is held. Afterwards its policies are checked again.
 */
export class LateIdentityVisit extends Visit {
  private phase: 'settled' | 'anonymous' | 'held' | 'replacing' = 'settled'
  private reached: Stage = Stage.beforeAuth

  /** A hook or an error answered before the last check, which must not be a way past the limit. */
  beforeSend(payload: unknown, done: SendDone): void {
    const { reply } = this
    const checked = attempt(
      () => {
        if (!this.needsRecheck()) return true
        this.phase = 'replacing'
        return super.select(Stage.onRequest, this.reached)
      },
      // A function that needs a user fails for a caller who has none. The other policies still apply.
      () =>
        attempt(
          () => this.chargeWithoutFunctions(),
          () => true
        )
    )
    if (!(checked instanceof Promise)) {
      done(null, checked ? payload : this.replace(payload))
      return
    }
    // A hook that sends without returning the reply relies on this to stop the hooks and the handler behind it.
    Object.defineProperty(reply, 'sent', { value: true, configurable: true })
    checked
      .then((goesOn) => {
        Reflect.deleteProperty(reply, 'sent')
        done(null, goesOn ? payload : this.replace(payload))
      })
      .catch((err: unknown) => reply.log.error({ err }))
  }

  protected override select(from: Stage, stage: Stage): MaybePromise<boolean> {
    this.reached = stage
    if (stage === this.plan.identityUntil) return super.select(this.needsRecheck() ? Stage.onRequest : from, stage)
    const isEarly = stage > Stage.beforeAuth && stage < this.plan.identityUntil!
    if (isEarly && this.phase === 'settled' && !this.services.callers.isIdentified(this.request))
      this.phase = 'anonymous'
    return super.select(from, stage)
  }

  protected override take(claims: Claims, stage: Stage): MaybePromise<boolean> {
    if (this.phase === 'settled') return super.take(claims, stage)
    // What an identity could change neither queues nor blocks yet.
    const mild = claims.map((claim) =>
      claim.blockMs > 0 && this.isWaiting() && this.mayChange(claim) ? claim.with({ blockMs: 0 }) : claim
    )
    return andThen(this.ask(mild, 0), (answer) =>
      isRefused(answer) && this.isWaiting() ? this.holdRefusal(answer, stage) : this.accept(answer, stage)
    )
  }

  protected override isDecided(stage: Stage): boolean {
    return !this.isWaiting() && super.isDecided(stage)
  }

  /** Goes on with the limits that no identity can change, unless one of those refuses. */
  private holdRefusal(answer: Charges, stage: Stage): MaybePromise<boolean> {
    if (answer.some((charge) => charge.refuses && charge.reason === 'store-unavailable'))
      return this.accept(answer, stage)
    const certain = answer.filter((charge) => !this.mayChange(charge.claim))
    if (certain.some((charge) => charge.refuses && charge.policy.queue === undefined)) {
      // The anonymous limits' waits would mislead a caller who may be a user.
      return this.accept(this.services.callers.expectsIdentity(this.request) ? certain : answer, stage)
    }
    if (certain.length < answer.length) this.phase = 'held'
    return super.take(
      certain.map((charge) => charge.claim.with()),
      stage
    )
  }

  protected override sendRefusal(): MaybePromise<boolean> {
    if (this.phase === 'replacing') return false
    this.phase = 'settled'
    return super.sendRefusal()
  }

  /** The failed attempt was made, so replacing its answer must not make it free: a guesser could go on for ever. */
  protected override outlastsRefusal(charge: Charge): boolean {
    const { stage, count } = this.policyOf(charge)!
    const { statusCode } = this.reply
    const hasFailed = this.phase === 'replacing' && statusCode >= 400 && statusCode < 500
    return hasFailed && (stage === Stage.beforeAuth || count === 'failed')
  }

  /** A function such as `request.user.plan` fails only because it is early. It gets another try with the rest. */
  protected override fail(error: unknown, done: Done): void {
    const giveUp = (reason: unknown): false => {
      this.phase = 'settled'
      super.fail(reason, done)
      return false
    }
    if (!this.isWaiting() || !(error instanceof TypeError)) {
      giveUp(error)
      return
    }
    this.phase = 'held'
    andThen(
      attempt(() => this.chargeWithoutFunctions(), giveUp),
      (goesOn) => goesOn && done()
    )
  }

  private chargeWithoutFunctions(): MaybePromise<boolean> {
    const isPaid = ({ policy }: RoutePolicy): boolean => this.charges.some((charge) => charge.policy === policy)
    const fixed = this.plan.policies.filter(
      (each) => !hasFunctions(each) && !isPaid(each) && each.stage <= this.reached
    )
    this.policies = [...new Set([...this.policies, ...fixed])]
    const charges = fixed.map((each) => this.services.callers.claimFor(each, this.request))
    return this.take(charges, this.reached)
  }

  isWaiting(): boolean {
    return this.phase === 'anonymous' || this.phase === 'held'
  }

  /** Ends the wait for an identity. */
  private needsRecheck(): boolean {
    const { phase } = this
    if (!this.isWaiting()) return false
    this.phase = 'settled'
    const hasCome = this.services.callers.isIdentified(this.request)
    if (hasCome) this.services.diagnostics.lateIdentity()
    if (this.plan.pick === undefined) this.policies = this.plan.policies
    return hasCome || phase === 'held'
  }

  private mayChange(charge: Claims[number]): boolean {
    const policy = this.policyOf(charge)!
    const { callers } = this.services
    // A limit on failures is there to keep requests away from authentication.
    if (charge.rule.shadow || policy.count === 'failed') return false
    if (charge.space === Space.address && (policy.partitionBy !== 'ip' || policy.isPicked)) return true
    return (
      (policy.isPicked || hasFunctions(policy) || callers.exemptsByFunction) && callers.expectsIdentity(this.request)
    )
  }

  private replace(payload: unknown): string {
    const { reply } = this
    if (payload instanceof Readable) payload.destroy()
    for (const name of Object.keys(reply.getHeaders())) if (STALE_HEADER.test(name)) reply.removeHeader(name)
    return this.services.refusals.prepare(reply, this.charges)
  }
}
