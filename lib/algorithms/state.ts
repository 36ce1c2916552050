import type { Rule } from './rule.js'

/** One partition of one rule. A partition that was never used, or has expired, is all zeros. */
export class State {
  /** Permits that time has yet to return. Above max when in debt. */
  used = 0
  /** Fixed window: when it ends. Token bucket: the time up to which it has been refilled. */
  stamp = 0
  /** Token bucket: progress towards the next token, in 1/windowMs of a token. */
  carry = 0
  /** Changes whenever the partition starts afresh, so that older charges cannot be refunded into it. */
  generation = 0
  expiresAt = 0
  blockedUntil = 0
  /** The part of `used` whose outcome is known to count. */
  counted = 0
  /** Permits that await their release. */
  held = 0
  /** Sliding window: pairs of a segment's last hit and its permits, oldest first. */
  log: number[] | undefined = undefined

  /** Makes it a state with nothing but these fields. */
  set(used: number, stamp: number, carry: number, generation: number, expiresAt: number): this {
    this.used = used
    this.stamp = stamp
    this.carry = carry
    this.generation = generation
    this.expiresAt = expiresAt
    this.blockedUntil = this.counted = this.held = 0
    this.log = undefined
    return this
  }

  clear(): this {
    return this.set(0, 0, 0, 0, 0)
  }

  copy(): State {
    const copy = new State().set(this.used, this.stamp, this.carry, this.generation, this.expiresAt)
    copy.blockedUntil = this.blockedUntil
    copy.counted = this.counted
    copy.held = this.held
    copy.log = this.log
    return copy
  }
}

/** How time returns permits. Each has a Lua twin with the same functions in the same order. */
export interface Algorithm {
  /** Permits return one by one, not all at once. */
  readonly isGradual: boolean
  /** Gives back what time has returned. Called only while `used` is above 0. */
  advance(state: State, rule: Rule, max: number, now: number): void
  charge(state: State, rule: Rule, amount: number, now: number): void
  /** Undoes what time has not yet returned of a charge. `receipt` is when that charge left the state due to be empty. */
  credit(state: State, rule: Rule, max: number, amount: number, receipt: number, now: number): void
  /** Time until `permits` have returned. Past `used`, it assumes that each is taken again as soon as it is free. */
  timeToFree(state: State, rule: Rule, max: number, permits: number, now: number): number
}
