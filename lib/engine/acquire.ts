import { throwIfAborted } from '../support/abort.js'
import { andThen, attempt, ignore, type MaybePromise } from '../support/maybe-promise.js'
import { peek, take } from './ask.js'
import { behindWaiters, type Call, claimsOn, costAhead, refusalToWaitFor, renew } from './call.js'
import { type Charge, type Charges, type Claims, isRefused, refundAll } from './charge.js'
import { canNeverPass, obstacleToWaiting, queueRefusal, refusedFor } from './queue-refusal.js'
import { Waiter } from './waiter.js'

/**
 * Takes the claims, waiting in their policies' queues if need be. The result is the final answer,
 * and is a promise only if the store or a queue made the call wait.
 */
export function acquire(claims: Claims, call: Call, isSecondTry = false): MaybePromise<Charges> {
  if (isSureToWait(claims, call)) return new Waiter(claims[0]!.policy.queue!, claims, call).wait(Infinity, undefined)
  const answer = take(behindWaiters(claims, call))
  if (!(answer instanceof Promise)) return isRefused(answer) ? waitOrRefuse(answer, claims, call, false) : answer

  return answer.then((charges) => {
    // While the store was answering, earlier calls may have started to wait.
    const isStale = charges.some(({ claim }) => costAhead(claim, call) > claim.ahead)
    if (!isRefused(charges)) {
      if (!isStale && !call.signal?.aborted) return charges
      refundAll(charges)
      throwIfAborted(call.signal)
      return acquire(renew(claims, call), call)
    }
    const round = isSecondTry ? undefined : roundThatMayMakeRoom(charges, claims, call)
    if (round !== undefined) return round.then(() => acquire(renew(claims, call), call, true))
    return waitOrRefuse(charges, claims, call, isStale)
  })
}

/** Behind other waiters, with room, no deadline and no other limit, the store's answer would change nothing. */
function isSureToWait(claims: Claims, call: Call): boolean {
  const claim = claims[0]!
  const { queue } = claim.policy
  if (!queue?.find(claim)?.waiters.hasAhead(call) || (call.maxWaitMs ?? queue.settings.maxWaitMs) !== Infinity) {
    return false
  }
  const waitsOutAll =
    queue.settings.waitsOut({ reason: 'blocked', waitMs: 0 }) &&
    claims.every(({ policy }) => policy.queue?.home === queue)
  return waitsOutAll && queue.hasRoomFor(claim) && !claims.some(canNeverPass)
}

/** A line that looks full may be about to move up, as it already would have in memory. */
function roundThatMayMakeRoom(charges: Charges, claims: Claims, call: Call): Promise<void> | undefined {
  const queue = refusalToWaitFor(charges)?.policy.queue?.home
  if (queue === undefined || call.maxWaitMs === 0) return undefined
  const claim = claimsOn(queue, claims)[0]!
  const line = queue.find(claim)
  return line !== undefined && line.weight + queue.weightOf(claim) > queue.settings.limit ? line.round : undefined
}

/** `isStale`: more waiters are ahead than the refusal's wait allows for. */
function waitOrRefuse(charges: Charges, claims: Claims, call: Call, isStale: boolean): MaybePromise<Charges> {
  const refusal = refusalToWaitFor(charges)
  if (refusal === undefined || call.maxWaitMs === 0) return charges
  throwIfAborted(call.signal)
  const queue = refusal.policy.queue!.home
  const maxWaitMs = call.maxWaitMs ?? queue.settings.maxWaitMs
  // For a call that comes back, `ahead` also counts those behind it, so its wait is no lower bound.
  const isHopeless = refusal.waitMs > maxWaitMs && !(call.isReturning && refusal.claim.ahead > 0)
  const reason = obstacleToWaiting(refusal, claims, call) ?? (isHopeless ? 'queue-timeout' : undefined)

  if (reason === undefined) {
    const ahead = isStale ? costAhead(refusal.claim, call) : 0
    const waiter = new Waiter(queue, claims, call)
    const answer = waiter.wait(maxWaitMs, refusal.policy.queue === queue ? refusal : undefined)
    if (isStale && maxWaitMs !== Infinity && refusal.waitMs >= 0) refuseIfHopeless(waiter, refusal, ahead, maxWaitMs)
    return answer
  }
  const hasBlocked = reason === 'queue-full' && blockForOverrun(refusal)
  if (hasBlocked || isStale || reason === 'closed') return queueRefusal(queue, reason, claims, call)
  return charges.map((charge) => (charge === refusal ? refusedFor(reason, charge) : charge))
}

function refuseIfHopeless(waiter: Waiter, { claim }: Charge, ahead: number, maxWaitMs: number): void {
  const refuseIfLate = ([charge]: Charges): void => {
    if (charge!.waitMs > maxWaitMs) waiter.refuse('queue-timeout')
  }
  attempt(() => andThen(peek([claim.with({ ahead })]), refuseIfLate), ignore)
}

function blockForOverrun({ policy, claim }: Charge): boolean {
  const { blocksOn, blockMs, engine } = policy
  if (blocksOn !== 'queue' || blockMs === 0) return false
  engine.amend({ kind: 'offend', claims: [claim.with({ blockMs })], amount: 0 })
  policy.wake(claim)
  return true
}
