// Rebuilds a state from what a shared store said of it, so that a process can carry on from there in an outage.
import { hold, release } from './holds.js'
import type { Claim, Result } from './operation.js'
import { algorithmOf, catchUp, conclude } from './partition.js'
import type { State } from './state.js'

/** The holder that stands for all other processes. Real ids start at 1. */
const OTHERS = 0

/** `charged` is how many permits the operation with this result added. Held permits are left as they are. */
export function resume(state: State, claim: Claim, result: Result, charged: number, now: number): void {
  const { rule, max } = claim
  const { used, emptyMs, blockedMs } = result
  state.blockedUntil = blockedMs > 0 ? now + blockedMs : 0
  if (used === 0) {
    state.used = 0
  } else if (rule.algorithm === 'sliding-window') {
    catchUp(state, claim, now)
    resumeLog(state, claim, used, charged, Math.min(now, now + emptyMs - rule.windowMs))
  } else {
    state.used = used
    state.stamp = now
    state.carry = 0
    // Moves the stamp so that the partition is empty when the store said it would be.
    state.stamp += emptyMs - algorithmOf(rule).timeToFree(state, rule, max, used, now)
  }
  conclude(state, claim, 'allowed', false, now)
}

/** The concurrency permits that other processes hold lapse, as those of a crashed process would. */
export function resumeHolds(state: State, { max }: Claim, result: Result, leaseMs: number, now: number): void {
  if (state.holds !== undefined) release(state, OTHERS, Infinity)
  const heldByOthers = result.blockedMs > 0 ? 0 : max - result.remaining - state.held
  if (heldByOthers > 0) hold(state, { id: OTHERS, leaseMs }, heldByOthers, now)
}

/** A result has only the total, so any growth is dated at the last hit, and any fall is taken from the oldest entries. */
function resumeLog(state: State, { rule }: Claim, used: number, charged: number, lastHitAt: number): void {
  const added = Math.max(used - state.used, charged)
  const lastKnownAt = state.used > 0 ? state.log!.at(-2)! : -Infinity
  if (added > 0) algorithmOf(rule).charge(state, rule, added, Math.max(lastHitAt, lastKnownAt))

  const log = state.log!
  while (state.used > used) {
    const returned = Math.min(state.used - used, log[1]!)
    state.used -= returned
    log[1]! -= returned
    if (log[1] === 0) log.splice(0, 2)
  }
}
