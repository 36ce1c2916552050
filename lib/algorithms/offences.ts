// How overruns turn into blocks, where a policy tolerates some or blocks repeat offenders for longer.
import type { Claim } from './operation.js'
import type { State } from './state.js'

// Positions in `state.offences`.
const STRIKES = 0
const STRIKES_END = 1
const BLOCKS = 2
const BLOCKS_END = 3

/** Notes an overrun, and returns for how long it blocks the partition. 0 if it is tolerated. */
export function offend(state: State, { rule, blockMs }: Claim, now: number): number {
  const { tolerated, blockLadder = [blockMs] } = rule
  state.offences ??= [0, 0, 0, 0]
  const { offences } = state
  if (offences[STRIKES_END]! <= now) {
    offences[STRIKES] = 0
    offences[STRIKES_END] =
      rule.algorithm === 'fixed-window' && state.used > 0 ? state.stamp : now + (rule.windowMs || blockMs)
  }
  if (++offences[STRIKES]! <= tolerated) return 0

  if (offences[BLOCKS_END]! <= now) offences[BLOCKS] = 0
  const durationMs = blockLadder[Math.min(offences[BLOCKS]!++, blockLadder.length - 1)]!
  if (blockLadder.length > 1) offences[BLOCKS_END] = now + durationMs + Math.max(...blockLadder)
  return durationMs
}

/** Until when the overruns and earlier blocks must be remembered. */
export function lastEnd({ offences }: State): number {
  return Math.max(offences![STRIKES_END]!, offences![BLOCKS_END]!)
}
