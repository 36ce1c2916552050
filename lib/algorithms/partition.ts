// What every algorithm shares: verdicts, blocks, holds and amendments. A step is always
// refresh, then judge and perhaps spend, or amend, then report.
import type { Rule } from '../policy/rule.js'
import { type Amendment, type Claim, neverFits, UNKNOWN_WAIT } from './claim.js'
import { hold, lapse, lastLeaseEnd, release } from './concurrency.js'
import { fixedWindow } from './fixed-window.js'
import { slidingWindow } from './sliding-window.js'
import { type Algorithm, FOREVER_MS, type State } from './state.js'
import { tokenBucket } from './token-bucket.js'

let lastGeneration = 0

/** Never asked about concurrency, whose `used` is always 0. */
function algorithmOf({ algorithm }: Rule): Algorithm {
  if (algorithm === 'fixed-window') return fixedWindow
  return algorithm === 'token-bucket' ? tokenBucket : slidingWindow
}

function timeToFree(state: State, { rule, max }: Claim, permits: number, now: number): number {
  return Math.min(algorithmOf(rule).timeToFree(state, rule, max, permits, now), FOREVER_MS)
}

function beginGeneration(state: State): void {
  lastGeneration = (lastGeneration % 2 ** 30) + 1
  state.generation = lastGeneration
}

function charge(state: State, rule: Rule, amount: number, now: number): void {
  if (amount === 0 || rule.windowMs === 0) return
  if (state.used === 0 && state.held === 0) beginGeneration(state)
  algorithmOf(rule).charge(state, rule, Math.min(amount, Number.MAX_SAFE_INTEGER - state.used), now)
}

export function refresh(state: State, { rule, max }: Claim, now: number): void {
  const before = state.used
  if (before > 0) algorithmOf(rule).advance(state, rule, max, now)
  if (state.counted > 0) state.counted = Math.max(0, state.counted - (before - state.used))
  // A holder that vanished may have made its calls, so they are charged.
  if (state.held > 0) charge(state, rule, lapse(state, now), now)
}

export function judge(state: State, claim: Claim, now: number): void {
  const { max, cost } = claim
  if (neverFits(claim)) {
    claim.verdict = 'too-costly'
    claim.waitMs = UNKNOWN_WAIT
    return
  }
  const ahead = cost > 0 ? claim.ahead : 0
  const short = cost - (max - state.used - state.held) + ahead
  claim.verdict = short > 0 || ahead > 0 ? 'limit' : 'allowed'
  claim.waitMs = 0
  if (short > 0) {
    claim.waitMs = claim.rule.windowMs > 0 ? timeToFree(state, claim, short, now) : UNKNOWN_WAIT
    if (claim.blockMs > 0 && state.blockedUntil <= now) state.blockedUntil = now + claim.blockMs
  }
  if (state.blockedUntil > now) {
    claim.verdict = 'blocked'
    claim.waitMs = Math.max(claim.waitMs, state.blockedUntil - now)
  }
}

export function spend(state: State, claim: Claim, now: number): void {
  if (!claim.rule.holds) {
    charge(state, claim.rule, claim.cost, now)
  } else if (claim.cost > 0) {
    if (state.used === 0 && state.held === 0) beginGeneration(state)
    // In one process a holder cannot crash apart from its store, so there is one holder and no lease.
    claim.holder = state.generation
    hold(state, claim.holder, claim.cost, now + FOREVER_MS)
  }
}

export function amend(state: State, claim: Claim, amendment: Amendment, amount: number, now: number): void {
  const { rule, max } = claim
  const isLive = claim.generation === state.generation && state.used > 0
  if (amendment === 'credit') {
    if (isLive && now < claim.receipt) algorithmOf(rule).credit(state, rule, max, amount, claim.receipt, now)
    state.counted = Math.min(state.counted, state.used)
  } else if (amendment === 'count') {
    if (isLive) state.counted = Math.min(state.counted + amount, state.used)
    if (isLive && state.counted >= max) block(state, claim.blockMs, now)
  } else {
    charge(state, rule, amount, now)
    if (amendment === 'release') release(state, claim.holder, claim.cost)
  }
}

/** Needs no refresh or report, and so no max: it is only known with a request at hand. */
export function block(state: State, durationMs: number, now: number): void {
  state.blockedUntil = Math.max(state.blockedUntil, now + durationMs)
  state.expiresAt = Math.max(state.expiresAt, state.blockedUntil)
}

export function report(state: State, claim: Claim, now: number): void {
  const { used, held } = state
  const emptyMs = used > 0 ? timeToFree(state, claim, used, now) : 0
  const blockedMs = state.blockedUntil - now
  claim.remaining = blockedMs > 0 ? 0 : Math.max(0, claim.max - used - held)
  claim.resetMs = Math.max(emptyMs, blockedMs)
  if (claim.verdict === 'allowed') claim.waitMs = used > 1 ? timeToFree(state, claim, 1, now) : emptyMs
  claim.receipt = now + emptyMs
  claim.generation = state.generation
  state.expiresAt = now + claim.resetMs
  if (held > 0) state.expiresAt = Math.max(state.expiresAt, lastLeaseEnd(state) + claim.rule.windowMs)
}
