import { neverFits } from '../algorithms/claim.js'
import type { MaybePromise } from '../support/maybe-promise.js'
import { type Charge, isRefused } from './charge.js'
import type { Ledger } from './ledger.js'
import { precedes } from './line.js'
import { markAhead, refusalToWaitFor, renew, type Ticket, turnOf, weightOf } from './ticket.js'
import { Waiter } from './waiter.js'

/**
 * Takes the charges, waiting in their policies' queues if need be. The result holds the final answer,
 * and is a promise only if the store or a queue made the call wait.
 */
export function admit(
  ledger: Ledger,
  charges: readonly Charge[],
  ticket: Ticket,
  isRetry = false
): MaybePromise<readonly Charge[]> {
  if (isSureToWait(charges, ticket)) return new Waiter(ledger, charges, ticket).arrive(charges[0]!, false)
  markAhead(charges, ticket)
  return ledger.take(charges, () => {
    // While a shared store was answering, earlier calls may have started to wait.
    const isBehindMore = ledger.store.shared && markAhead(charges, ticket)
    if (!isRefused(charges)) {
      if (!isBehindMore && !ticket.signal?.aborted) return charges
      ledger.refundAll(charges)
      ticket.signal?.throwIfAborted()
      return admit(ledger, renew(charges, ticket), ticket)
    }
    const refusal = refusalToWaitFor(charges)
    if (refusal === undefined || ticket.maxWaitMs === 0) return charges
    // A line that looks full may be about to move up, as it already would have in memory.
    const line = refusal.policy.queue!.find(refusal)
    if (line?.round !== undefined && !isRetry && line.waiters.weight + weightOf(refusal) > line.queue.limit) {
      return line.round.then(() => admit(ledger, renew(charges, ticket), ticket, true))
    }
    return new Waiter(ledger, charges, ticket).arrive(refusal, isBehindMore)
  }) as MaybePromise<readonly Charge[]>
}

/** Behind other waiters, with room, no deadline and no other limit, the store's answer would change nothing. */
function isSureToWait(charges: readonly Charge[], ticket: Ticket): boolean {
  const { queue } = charges[0]!.policy
  const line = queue?.find(charges[0]!)
  if (!queue?.outbound || line === undefined || (ticket.maxWaitMs ?? queue.maxWaitMs) !== Infinity) return false
  const hasRoom = line.waiters.weight < queue.limit && queue.size < queue.capacity
  return hasRoom && precedes(line.waiters.first!, turnOf(ticket, queue)) && !charges.some(neverFits)
}
