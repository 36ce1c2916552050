// What every algorithm shares: verdicts, blocks, holds and amendments. Concurrency is holds and nothing else.

import { type Amendment, type Claim, neverFits, UNKNOWN_WAIT } from './claim.js'
import { fixedWindow } from './fixed-window.js'
import type { Rule } from './rule.js'
import { slidingWindow } from './sliding-window.js'
import type { Algorithm, State } from './state.js'
import { tokenBucket } from './token-bucket.js'

/** Longer waits are cut to this, about 300 years, so that every time stays a safe integer. */
const FOREVER_MS = 1e13

let lastGeneration = 0

/** Never asked about concurrency, whose `used` is always 0. */
function algorithmOf({ algorithm }: Rule): Algorithm {
  if (algorithm === 'fixed-window') return fixedWindow
  return algorithm === 'token-bucket' ? tokenBucket : slidingWindow
}

/** Math.trunc turns a whole double into a small integer, which V8 stores in a claim without a box. */
function timeToFree(state: State, { rule, max }: Claim, permits: number, now: number): number {
  const ms = algorithmOf(rule).timeToFree(state, rule, max, permits, now)
  return ms < FOREVER_MS ? Math.trunc(ms) : FOREVER_MS
}

/** Gives back what time has returned. */
function catchUp(state: State, { rule, max }: Claim, now: number): void {
  const before = state.used
  if (before > 0) algorithmOf(rule).advance(state, rule, max, now)
  if (state.counted > 0) state.counted = Math.max(0, state.counted - (before - state.used))
}

function charge(state: State, rule: Rule, amount: number, isHold: boolean, now: number): void {
  if (state.used === 0 && state.held === 0) state.generation = lastGeneration = (lastGeneration % 2 ** 30) + 1
  if (isHold) state.held += amount
  else algorithmOf(rule).charge(state, rule, amount, now)
}

/** Sets the expiry, and returns the time until all that was used is back. */
function expire(state: State, claim: Claim, now: number): number {
  const emptyMs = state.used > 0 ? timeToFree(state, claim, state.used, now) : 0
  // In one process a holder cannot crash apart from its store, so its permits need no lease.
  state.expiresAt = state.held > 0 ? Infinity : Math.max(state.blockedUntil, now + emptyMs)
  return emptyMs
}

function refuse(state: State, claim: Claim, short: number, now: number): void {
  claim.verdict = neverFits(claim) ? 'too-costly' : 'limit'
  claim.waitMs = short > 0 || claim.max === 0 ? UNKNOWN_WAIT : 0
  if (claim.verdict === 'too-costly') return
  if (short > 0) {
    if (claim.rule.windowMs > 0) claim.waitMs = timeToFree(state, claim, short, now)
    if (claim.blockMs > 0 && state.blockedUntil <= now) state.blockedUntil = now + claim.blockMs
  }
  if (state.blockedUntil > now) {
    claim.verdict = 'blocked'
    claim.waitMs = Math.max(claim.waitMs, state.blockedUntil - now)
  }
}

/** The first half of a decision: the verdict. */
export function judge(state: State, claim: Claim, now: number): void {
  const { max, cost } = claim
  catchUp(state, claim, now)
  const ahead = cost > 0 ? claim.ahead : 0
  const short = cost - (max - state.used - state.held) + ahead
  if (short > 0 || ahead > 0 || max === 0 || state.blockedUntil > now) refuse(state, claim, short, now)
  else claim.verdict = 'allowed'
}

/** The second half, once all of a call's verdicts are in: the charge, and the rest of the answer. */
export function conclude(state: State, claim: Claim, now: number, mayCharge: boolean): void {
  const { rule, max, cost } = claim
  const isAllowed = claim.verdict === 'allowed'
  if (isAllowed && mayCharge && cost > 0) charge(state, rule, cost, rule.holds, now)
  const emptyMs = expire(state, claim, now)
  const { used, held, blockedUntil } = state
  claim.resetMs = blockedUntil > now + emptyMs ? blockedUntil - now : emptyMs
  if (isAllowed) claim.waitMs = used > 1 && algorithmOf(rule).isGradual ? timeToFree(state, claim, 1, now) : emptyMs
  claim.remaining = blockedUntil > now || used + held > max ? 0 : max - used - held
  claim.receipt = now + emptyMs
  claim.generation = state.generation
}

/** Needs no max, which is only known with a request at hand. */
export function block(state: State, durationMs: number, now: number): void {
  state.blockedUntil = Math.max(state.blockedUntil, now + durationMs)
  state.expiresAt = Math.max(state.expiresAt, state.blockedUntil)
}

export function amend(state: State, claim: Claim, amendment: Amendment, amount: number, now: number): void {
  const { rule, max } = claim
  catchUp(state, claim, now)
  const isOwn = claim.generation === state.generation
  const charges = amendment === 'charge' || amendment === 'release'
  if (charges) {
    if (amount > 0 && rule.windowMs > 0) {
      charge(state, rule, Math.min(amount, Number.MAX_SAFE_INTEGER - state.used), false, now)
    }
    if (amendment === 'release' && isOwn) state.held -= Math.min(claim.cost, state.held)
  } else if (isOwn && state.used > 0) {
    if (amendment === 'count') state.counted += amount
    else if (now < claim.receipt) algorithmOf(rule).credit(state, rule, max, amount, claim.receipt, now)
    state.counted = Math.min(state.counted, state.used)
    if (amendment === 'count' && state.counted >= max) block(state, claim.blockMs, now)
  }
  const emptyMs = expire(state, claim, now)
  if (!charges) return
  claim.receipt = now + emptyMs
  claim.generation = state.generation
}
