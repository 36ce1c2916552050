import type { State } from './state.js'

function find(holds: readonly number[], holder: number): number {
  let entry = 0
  while (entry < holds.length && holds[entry] !== holder) entry += 3
  return entry
}

/** Adds to a holder's permits, and moves the end of its lease. */
export function hold(state: State, holder: number, permits: number, until: number): void {
  state.held += permits
  const { holds } = state
  if (holds === undefined) {
    state.holds = [holder, permits, until]
    return
  }
  const entry = find(holds, holder)
  holds[entry] = holder
  holds[entry + 1] = (holds[entry + 1] ?? 0) + permits
  holds[entry + 2] = until
}

export function release(state: State, holder: number, permits: number): void {
  const { holds } = state
  if (holds === undefined) return
  const entry = find(holds, holder)
  if (entry === holds.length) return
  const released = Math.min(permits, holds[entry + 1]!)
  state.held -= released
  holds[entry + 1]! -= released
  if (state.held === 0) state.holds = undefined
  else if (holds[entry + 1] === 0) holds.splice(entry, 3)
}

/** Ends the leases that ran out, and returns how many permits they had. */
export function lapse(state: State, now: number): number {
  const holds = state.holds!
  const before = state.held
  for (let entry = holds.length - 3; entry >= 0; entry -= 3) {
    if (holds[entry + 2]! <= now) release(state, holds[entry]!, holds[entry + 1]!)
  }
  return before - state.held
}

export function lastLeaseEnd(state: State): number {
  const holds = state.holds!
  let last = 0
  for (let entry = 0; entry < holds.length; entry += 3) last = Math.max(last, holds[entry + 2]!)
  return last
}
