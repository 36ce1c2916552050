// Named holds. A holder on a shared store can crash, so its permits lapse unless it renews them.
import type { Holder } from './operation.js'
import type { State } from './state.js'

// An entry of `state.holds` is the holder's id, and then these two.
const PERMITS = 1
const END = 2
const ENTRY_SIZE = 3

/** Where the holder's entry is, or would go. */
function find(holds: readonly number[], id: number): number {
  let entry = 0
  while (entry < holds.length && holds[entry] !== id) entry += ENTRY_SIZE
  return entry
}

export function heldBy({ holds = [] }: State, id: number): number {
  return holds[find(holds, id) + PERMITS] ?? 0
}

/** Adds permits to the holder's, and renews them all. */
export function hold(state: State, { id, leaseMs }: Holder, permits: number, now: number): void {
  const total = heldBy(state, id) + permits
  state.holds ??= []
  state.holds.splice(find(state.holds, id), ENTRY_SIZE, id, total, now + leaseMs)
  state.held += permits
  state.setAt = now
}

export function release(state: State, id: number, permits: number): void {
  const released = Math.min(permits, heldBy(state, id))
  if (released === 0) return
  const holds = state.holds!
  const entry = find(holds, id)
  state.held -= released
  holds[entry + PERMITS]! -= released
  if (holds[entry + PERMITS] === 0) holds.splice(entry, ENTRY_SIZE)
  if (holds.length === 0) state.holds = undefined
}

/** Ends the holds that were not renewed in time, and returns their permits. */
export function lapse(state: State, now: number): number {
  const holds = state.holds!
  const before = state.held
  for (let entry = holds.length - ENTRY_SIZE; entry >= 0; entry -= ENTRY_SIZE) {
    if (holds[entry + END]! <= now) release(state, holds[entry]!, holds[entry + PERMITS]!)
  }
  return before - state.held
}

/** When the last hold lapses. Infinity if some permits have no named holder, as those never lapse. */
export function lastEnd({ held, holds }: State): number {
  if (holds === undefined) return Infinity
  let last = 0
  let named = 0
  for (let entry = 0; entry < holds.length; entry += ENTRY_SIZE) {
    last = Math.max(last, holds[entry + END]!)
    named += holds[entry + PERMITS]!
  }
  return named < held ? Infinity : last
}

export function moveEnds({ holds = [] }: State, byMs: number): void {
  for (let entry = 0; entry < holds.length; entry += ENTRY_SIZE) holds[entry + END]! += byMs
}
