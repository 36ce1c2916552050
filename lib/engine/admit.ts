import { neverFits } from '../algorithms/claim.js'
import { throwIfAborted } from '../support/abort.js'
import type { MaybePromise } from '../support/maybe-promise.js'
import { type Charges, isRefused } from './charge.js'
import { markAhead, refusalToWaitFor, renew, type Ticket } from './ticket.js'
import { Waiter } from './waiter.js'
import { precedes } from './waiter-list.js'

/**
 * Takes the charges, waiting in their policies' queues if need be. The result holds the final answer,
 * and is a promise only if the store or a queue made the call wait.
 */
export function admit(charges: Charges, ticket: Ticket, isRetry = false): MaybePromise<Charges> {
  if (isSureToWait(charges, ticket)) return new Waiter(charges, ticket).arrive(charges[0]!, false)
  const { ledger } = charges[0]!.policy
  markAhead(charges, ticket)
  return ledger.take(charges, () => {
    // While a shared store was answering, earlier calls may have started to wait.
    const isBehindMore = ledger.store.shared && markAhead(charges, ticket)
    if (!isRefused(charges)) {
      if (!isBehindMore && !ticket.signal?.aborted) return charges
      ledger.refundAll(charges)
      throwIfAborted(ticket.signal)
      return admit(renew(charges, ticket), ticket)
    }
    const refusal = refusalToWaitFor(charges)
    if (refusal === undefined || ticket.maxWaitMs === 0) return charges
    // A line that looks full may be about to move up, as it already would have in memory.
    const queue = refusal.policy.queue!
    const line = queue.find(queue.firstOf(charges))
    if (line?.round !== undefined && !isRetry && line.waiters.weight + queue.weightOf(refusal) > queue.limit) {
      return line.round.then(() => admit(renew(charges, ticket), ticket, true))
    }
    return new Waiter(charges, ticket).arrive(refusal, isBehindMore)
  }) as MaybePromise<Charges>
}

/** Behind other waiters, with room, no deadline and no other limit, the store's answer would change nothing. */
function isSureToWait(charges: Charges, ticket: Ticket): boolean {
  const charge = charges[0]!
  const { queue } = charge.policy
  if (!queue?.outbound || (ticket.maxWaitMs ?? queue.maxWaitMs) !== Infinity) return false
  const first = queue.find(charge)?.waiters.first
  if (first === undefined || !precedes(first, queue.turnOf(ticket))) return false
  return queue.hasRoomFor(charge) && !charges.some(neverFits)
}
