// The ways in which a queue turns a call away.
import { neverFits, UNKNOWN_WAIT } from '../algorithms/operation.js'
import { andThen, type MaybePromise } from '../support/maybe-promise.js'
import { peek } from './ask.js'
import { behindWaiters, type Call, claimsOn, newcomer, renew } from './call.js'
import { Charge, type Charges, type Claims } from './charge.js'
import { isOurFault, type Reason } from './events.js'
import type { Queue } from './queue/queue.js'

/** Why the call cannot join the queue of the limit that refused it, if it cannot. */
export function obstacleToWaiting(refusal: Charge, claims: Claims, call: Call): Reason | undefined {
  const queue = refusal.policy.queue!.home
  if (queue.isClosed) return 'closed'
  if (call.isReturning || queue.hasRoomFor(claimsOn(queue, claims)[0]!)) return undefined
  return refusal.reason === 'store-unavailable' ? refusal.reason : 'queue-full'
}

/** The charges of a call that the queue turns away. Retry-After is what a new caller would wait. */
export function queueRefusal(queue: Queue, reason: Reason, old: Claims, call: Call): MaybePromise<Charges> {
  const claims = renew(old, call)
  const own = claimsOn(queue, claims)
  if (isOurFault(reason)) return [Charge.refusal(own[0]!, reason)]
  const { pool } = own[0]!.policy
  if (pool !== undefined) {
    pool.noteRefusal(own[0]!)
    return [Charge.refusal(own[0]!, 'overloaded')]
  }
  if (reason === 'too-costly') return [Charge.refusal(claims.find(canNeverPass) ?? own[0]!, reason)]

  return andThen(peek(behindWaiters(claims, newcomer(call.priority))), (charges) => {
    const inQueue = charges.filter(({ policy }) => policy.queue?.home === queue)
    const refusing = inQueue.filter(({ refuses }) => refuses)
    const blamed = refusing.length > 0 ? refusing : inQueue.slice(0, 1)
    return charges.map((charge) => (blamed.includes(charge) ? refusedFor(reason, charge) : charge))
  })
}

export function refusedFor(reason: Reason, { claim, result, policy, refuses }: Charge): Charge {
  const waitMs = policy.isConcurrency ? UNKNOWN_WAIT : 0
  return new Charge(claim, refuses ? result : { ...result, waitMs }, false, reason)
}

export function canNeverPass(claim: Claims[number]): boolean {
  return neverFits(claim) && !claim.rule.shadow
}
