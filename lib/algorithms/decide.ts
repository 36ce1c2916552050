import { StoreMisconfigured, show, showType } from '../options/errors.js'
import { type Claim, isQuestion, type Operation, partitionOf, type Result, refuses, type Verdict } from './operation.js'
import { amend, conclude, judge } from './partition.js'
import { copyOf, emptyState, type State } from './state.js'

/**
 * Runs the operations in order at the time `now`, and returns the results of each. `states` has what is stored under
 * `partitionOf(claim)` for their claims. Afterwards it has what to store; a state whose `expiresAt` has come may go.
 */
export function decide(states: Map<string, State>, operations: readonly Operation[], now: number): Result[][] {
  if (!Number.isSafeInteger(now)) {
    throw new StoreMisconfigured(`decide needs the time in whole epoch milliseconds, but got ${show(now)}`)
  }
  const stateOf = (partition: string): State => {
    const stored = states.get(partition)
    if (stored !== undefined && typeof stored?.expiresAt !== 'number') {
      throw new StoreMisconfigured(`decide needs states as it left them, but got ${showType(stored)}`)
    }
    const state = stored !== undefined && stored.expiresAt > now ? stored : emptyState()
    states.set(partition, state)
    return state
  }
  return operations.map((operation) => apply(operation.claims.map(partitionOf).map(stateOf), operation, now))
}

/** Runs one operation on the states of its claims. Calendar rules may have a clock of their own. */
export function apply(states: readonly State[], operation: Operation, now: number, calendarNow = now): Result[] {
  const { claims } = operation
  const timeOf = (index: number): number => (claims[index]!.rule.isOnWallClock ? calendarNow : now)
  if (claims.length === 1) return applyToOne(states[0]!, operation, timeOf(0))
  if (operation.kind === 'peek') return claims.map((claim, index) => peek(states[index]!, claim, timeOf(index)))

  const verdicts: Verdict[] = claims.map((claim, index) => judge(states[index]!, claim, timeOf(index)))
  const mayCharge = !claims.some((claim, index) => refuses(claim, verdicts[index]!))
  return claims.map((claim, index) => conclude(states[index]!, claim, verdicts[index]!, mayCharge, timeOf(index)))
}

/** Runs an operation that has a single claim, as every amendment does. */
export function applyToOne(state: State, operation: Operation, now: number): Result[] {
  if (!isQuestion(operation)) return amend(state, operation, now)
  const claim = operation.claims[0]!
  if (operation.kind === 'peek') return [peek(state, claim, now)]
  return [conclude(state, claim, judge(state, claim, now), true, now)]
}

/** Works on a copy, as a claim with another window or refill would otherwise give permits back for good. */
function peek(state: State, claim: Claim, now: number): Result {
  const copy = copyOf(state)
  return conclude(copy, claim, judge(copy, claim, now), false, now)
}
