import { Readable } from 'node:stream'
import { admit } from '../limiter/admit.js'
import { type Charge, type Charges, isRefused } from '../limiter/charge.js'
import { nextOrder } from '../limiter/ticket.js'
import { Space } from '../policy/key.js'
import { andThen, attempt, type MaybePromise } from '../support/maybe-promise.js'
import { hasFunctions } from './plan.js'
import type { Done, SendDone } from './route-context.js'
import { Stage } from './route-policy.js'
import type { Use } from './selection.js'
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
    const isEarly = stage > Stage.beforeAuth && stage < this.plan.identityUntil
    if (isEarly && this.phase === 'settled' && !this.services.callers.isIdentified(this.request))
      this.phase = 'anonymous'
    return super.select(from, stage)
  }

  protected override take(charges: Charges, stage: Stage): MaybePromise<boolean> {
    const isReplacing = this.phase === 'replacing'
    const open = this.isWaiting() ? charges.filter((charge) => this.mayChange(charge)) : []
    if (charges.length === 0 || (open.length === 0 && !isReplacing)) return super.take(charges, stage)
    // What an identity could change neither queues nor blocks yet.
    for (const charge of open) charge.blockMs = 0
    return andThen(admit(charges, { order: nextOrder(), maxWaitMs: 0 }), (answer) => {
      const isOutage = answer.some((charge) => charge.refuses && charge.reason === 'store-unavailable')
      if (!isRefused(answer) || isReplacing || isOutage) return this.accept(answer, stage)
      const certain = answer.filter((charge) => !open.includes(charge))
      if (certain.some((charge) => charge.refuses && charge.policy.queue === undefined)) {
        // The anonymous limits' waits would mislead a caller who may be a user.
        return this.accept(this.services.callers.expectsIdentity(this.request) ? certain : answer, stage)
      }
      this.phase = 'held'
      return super.take(
        certain.map((charge) => charge.again()),
        stage
      )
    })
  }

  protected override sendRefusal(): MaybePromise<boolean> {
    if (this.phase === 'replacing') return false
    this.phase = 'settled'
    return super.sendRefusal()
  }

  /** The failed attempt was made, so replacing its answer must not make it free: a guesser could go on for ever. */
  protected override outlastsRefusal(charge: Charge): boolean {
    const { stage, count } = this.useOf(charge)!.route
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
    const paid = (use: Use): boolean => this.charges.some(({ policy }) => policy === use.route.policy)
    const fixed = this.plan.uses.filter((use) => !hasFunctions(use) && !paid(use) && use.route.stage <= this.reached)
    this.uses = [...new Set([...this.uses, ...fixed])]
    const charges = fixed.map((use) => this.services.callers.chargeFor(use, this.request) as Charge)
    return this.take(charges, this.reached)
  }

  private isWaiting(): boolean {
    return this.phase === 'anonymous' || this.phase === 'held'
  }

  /** Ends the wait for an identity. */
  private needsRecheck(): boolean {
    const { phase } = this
    if (!this.isWaiting()) return false
    this.phase = 'settled'
    const hasCome = this.services.callers.isIdentified(this.request)
    if (hasCome) this.services.diagnostics.lateIdentity()
    if (this.plan.pick === undefined) this.uses = this.plan.uses
    return hasCome || phase === 'held'
  }

  private mayChange(charge: Charge): boolean {
    const use = this.useOf(charge)!
    const { callers } = this.services
    // A limit on failures is there to keep requests away from authentication.
    if (charge.rule.shadow || use.route.count === 'failed') return false
    if (charge.space === Space.address && (use.route.partitionBy !== 'ip' || use.isPicked)) return true
    return (hasFunctions(use) || callers.exemptsByFunction) && callers.expectsIdentity(this.request)
  }

  private replace(payload: unknown): string {
    const { reply } = this
    if (payload instanceof Readable) payload.destroy()
    for (const name of Object.keys(reply.getHeaders())) if (STALE_HEADER.test(name)) reply.removeHeader(name)
    return this.services.refusals.prepare(reply, this.lease!, this.charges)
  }
}
