import type { Result } from './operation.js'
import type { Rule } from './rule.js'

/** One partition of one rule. On a shared store it survives JSON. */
export interface State {
  /** Permits that time has yet to return. Above max when in debt. */
  used: number
  /** Fixed window: when it ends. Token bucket: the time up to which it has been refilled. */
  stamp: number
  /** Token bucket: progress towards the next token, which is complete at one window's worth of milliseconds. */
  carry: number
  /** Token bucket: the window that `carry` was counted in. 0 for the one that the rule's id names. */
  carryWindowMs: number
  /** Token bucket: the tokens that refunds have given back in this generation. */
  credited: number
  /** Changes whenever the partition starts afresh, so that older charges cannot be refunded into it. */
  generation: number
  /** From this time on, the state may be deleted. */
  expiresAt: number
  blockedUntil: number
  /** Permits that await their release. */
  held: number
  /** When a block or a named hold was last set. A clock that is earlier has been set back. */
  setAt: number
  /** Sliding window: pairs of a segment's last hit and its permits, oldest first. */
  log: number[] | undefined
  /** Triples of a holder's id, its permits and the time at which they lapse. */
  holds: number[] | undefined
  /** The overruns in this window, and its end; the blocks in a row, and when they are forgotten. */
  offences: number[] | undefined
}

/** The state of a partition that was never used, or has expired. */
export function emptyState(): State {
  return {
    used: 0,
    stamp: 0,
    carry: 0,
    carryWindowMs: 0,
    credited: 0,
    generation: 0,
    expiresAt: 0,
    blockedUntil: 0,
    held: 0,
    setAt: 0,
    log: undefined,
    holds: undefined,
    offences: undefined
  }
}

export function copyOf(state: State): State {
  return { ...state, log: state.log?.slice(), holds: state.holds?.slice(), offences: state.offences?.slice() }
}

/** How time returns permits. Each has a Lua twin with the same functions in the same order. */
export interface Algorithm {
  /** Permits return one by one, not all at once. */
  readonly isGradual: boolean
  /** Gives back what time has returned. Called only while `used` is above 0. */
  advance(state: State, rule: Rule, max: number, now: number): void
  charge(state: State, rule: Rule, permits: number, now: number): void
  /** Undoes as much of the receipt's charge as time has not yet returned, up to `permits`. */
  credit(state: State, rule: Rule, max: number, permits: number, receipt: Result): void
  /** Time until `permits` have returned. Past `used`, it assumes that each is taken again as soon as it is free. */
  timeToFree(state: State, rule: Rule, max: number, permits: number, now: number): number
}
