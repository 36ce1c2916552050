import { Readable } from 'node:stream'
import { admit } from '../limiter/admit.js'
import { type Charge, isRefused } from '../limiter/charge.js'
import { nextOrder } from '../limiter/ticket.js'
import { Space } from '../policy/key.js'
import { andThen, type MaybePromise } from '../support/maybe-promise.js'
import { hasFunctions } from './plan.js'
import { Stage } from './route-policy.js'
import { type Charges, type Done, Visit } from './visit.js'

/** Headers that describe the response that a refusal replaces. */
const STALE_HEADER = /^(content-(?!security)|etag$|last-modified$|cache-control$|expires$|location$|www-authenticate$)/

/**
 * A visit to a route whose later hooks may identify the caller. Until then the request counts as an anonymous one,
 * and a refusal that an identity could undo is held. Afterwards its policies are checked again.
 */
export class LateIdentityVisit extends Visit {
  private phase: 'settled' | 'anonymous' | 'held' | 'replacing' = 'settled'
  private reached: Stage = Stage.beforeAuth

  override check(stage: Stage, done: Done): void {
    // A hook has answered without returning the reply, and `reply.sent` does not say so yet.
    if (this.phase !== 'replacing') super.check(stage, done)
  }

  /** A hook or an error answered before the last check, which must not be a way past the limit. */
  beforeSend(payload: unknown, done: (error: null, payload: unknown) => void): void {
    const finish = (): void => done(null, isRefused(this.charges) && isReplacing ? this.replace(payload) : payload)
    let isReplacing = false
    let checked: MaybePromise<boolean> = true
    try {
      isReplacing = this.needsRecheck()
      if (isReplacing) this.phase = 'replacing'
      if (isReplacing) checked = super.select(Stage.onRequest, this.reached)
    } catch {
      // A function that needs a user fails here for a caller who has none. The answer in hand is the better one.
    }
    if (checked instanceof Promise) checked.then(finish, finish)
    else finish()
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
    const open = this.phase === 'settled' || isReplacing ? [] : charges.filter((charge) => this.mayChange(charge))
    if (charges.length === 0 || (open.length === 0 && !isReplacing)) return super.take(charges, stage)
    // What an identity could change neither queues nor blocks yet.
    for (const charge of open) charge.blockMs = 0
    return andThen(admit(this.services.ledger, charges, { order: nextOrder(), maxWaitMs: 0 }), (answer) => {
      const isOutage = answer.some((charge) => charge.refuses && charge.reason === 'store-unavailable')
      if (!isRefused(answer) || isReplacing || isOutage) return this.accept(answer, stage)
      const certain = answer.filter((charge) => !open.includes(charge))
      if (certain.some((charge) => charge.refuses && charge.policy.queue === undefined))
        return this.accept(certain, stage)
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

  /** A function such as `request.user.plan` fails only because it is early. It gets another try with the rest. */
  protected override fail(error: unknown, done: Done): void {
    const isEarly = this.phase === 'anonymous' && error instanceof TypeError
    this.phase = isEarly ? 'held' : 'settled'
    if (!isEarly) {
      super.fail(error, done)
      return
    }
    this.uses = this.plan.uses.filter((use) => use.route.stage === Stage.beforeAuth || !hasFunctions(use))
    new Promise<boolean>((resolve) => resolve(this.charge(Stage.onRequest, this.reached))).then(
      (goesOn) => goesOn && done(),
      (other: unknown) => this.fail(other, done)
    )
  }

  /** Ends the wait for an identity. */
  private needsRecheck(): boolean {
    const { phase } = this
    if (phase !== 'anonymous' && phase !== 'held') return false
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
