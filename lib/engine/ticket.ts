import type { Unsubscribe } from '../support/shared-listener.js'
import type { Charge, Charges } from './charge.js'
import type { WaitQueue } from './wait-queue.js'
import { precedes } from './waiter-list.js'

/** How one call may wait. */
export interface Ticket {
  /** From `nextOrder()`. A call that comes back keeps its place by keeping this. */
  readonly order: number
  readonly priority?: number
  /** Replaces the queue's. */
  readonly maxWaitMs?: number
  /** The call was accepted before, so a full queue has room for it. */
  readonly returning?: boolean
  /** Cancels the wait, which then rejects with the signal's reason. */
  readonly signal?: AbortSignal
  /** Another way to cancel. The wait then rejects with undefined. */
  watch?(cancel: () => void): Unsubscribe
  /** Gives up the permits that the call took earlier, and returns the charges that will take them again. */
  surrender?(): Charges
  /** The charges for the next attempt, where they may be other than the same again. */
  renew?(): Charges
}

let lastOrder = 0

export function nextOrder(): number {
  return ++lastOrder
}

/** Tells each charge what the waiters before it want. Returns true if that has grown. */
export function markAhead(charges: Charges, ticket: Ticket, skipped?: WaitQueue): boolean {
  let hasGrown = false
  for (const charge of charges) {
    const { policy } = charge
    const line = policy.queue === skipped ? undefined : policy.queue?.find(charge)
    if (line === undefined || charge.cost === 0) continue
    const turn = line.queue.turnOf(ticket)
    const ahead = precedes(line.waiters.first!, turn) ? line.waiters.costFrom(turn.priority, policy) : 0
    hasGrown ||= ahead > charge.ahead
    charge.ahead = ahead
  }
  return hasGrown
}

/** The refusal to wait for: the longest, and `preferred`'s if it has one. Undefined if one of them cannot be waited for. */
export function refusalToWaitFor(charges: Charges, preferred?: WaitQueue): Charge | undefined {
  let chosen: Charge | undefined
  for (const charge of charges) {
    if (!charge.refuses) continue
    const { queue } = charge.policy
    if (queue === undefined || charge.reason === 'too-costly') return undefined
    if (charge.reason !== 'limit' && !queue.outbound) return undefined
    const isSameClass = (queue === preferred) === (chosen?.policy.queue === preferred)
    if (chosen === undefined || (isSameClass ? charge.waitMs > chosen.waitMs : queue === preferred)) chosen = charge
  }
  return chosen
}

export function renew(charges: Charges, ticket: Ticket): Charges {
  return ticket.renew?.() ?? charges.map((charge) => charge.again())
}
