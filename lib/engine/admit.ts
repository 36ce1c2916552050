import type { MaybePromise } from '../support/maybe-promise.js'
import { takeFromPool } from './ask.js'
import type { Call } from './call.js'
import { type Charges, isRefused } from './charge.js'
import type { PolicyClaim } from './policy.js'
import { queueRefusal } from './queue-refusal.js'
import { Waiter } from './waiter.js'

/** `acquire` for an adaptive policy. Most calls never wait, so `callOf` is asked only when one does. */
export function admit(claim: PolicyClaim, callOf: () => Call, maxWaitMs?: number): MaybePromise<Charges> {
  const queue = claim.policy.queue!
  const mayWait = maxWaitMs !== 0 && !queue.isClosed
  const charges = takeFromPool(claim, mayWait)
  if (!isRefused(charges)) return charges
  if (!mayWait) return queueRefusal(queue, queue.isClosed ? 'closed' : 'overloaded', [claim], callOf())
  return new Waiter(queue, [claim], callOf()).wait(maxWaitMs ?? queue.settings.maxWaitMs, charges[0])
}
