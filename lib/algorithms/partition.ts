// What every algorithm shares: verdicts, blocks, holds and amendments.
import type { Rule } from '../policy/rule.js'
import { type Amendment, type Claim, idleClaim, neverFits, UNKNOWN_WAIT } from './claim.js'
import { hold, lapse, lastLeaseEnd, release } from './concurrency.js'
import { fixedWindow } from './fixed-window.js'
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

function beginGeneration(state: State): void {
  lastGeneration = (lastGeneration % 2 ** 30) + 1
  state.generation = lastGeneration
}

function charge(state: State, rule: Rule, amount: number, now: number): void {
  if (amount === 0 || rule.windowMs === 0) return
  if (state.used === 0 && state.held === 0) beginGeneration(state)
  algorithmOf(rule).charge(state, rule, Math.min(amount, Number.MAX_SAFE_INTEGER - state.used), now)
}

function refuse(state: State, claim: Claim, short: number, now: number): void {
  const { rule, max } = claim
  claim.verdict = neverFits(claim) ? 'too-costly' : 'limit'
  claim.waitMs = short > 0 || max === 0 ? UNKNOWN_WAIT : 0
  if (claim.verdict === 'too-costly') return
  if (short > 0) {
    if (rule.windowMs > 0)
      claim.waitMs = Math.min(algorithmOf(rule).timeToFree(state, rule, max, short, now), FOREVER_MS)
    if (claim.blockMs > 0 && state.blockedUntil <= now) state.blockedUntil = now + claim.blockMs
  }
  if (state.blockedUntil > now) {
    claim.verdict = 'blocked'
    claim.waitMs = Math.max(claim.waitMs, state.blockedUntil - now)
  }
}

/** Answers a claim and, if it is allowed and `mayCharge` is set, charges it. */
export function decide(state: State, claim: Claim, now: number, mayCharge: boolean): void {
  const { rule, max, cost } = claim
  const algorithm = algorithmOf(rule)

  // Give back what time has returned.
  const before = state.used
  if (before > 0) algorithm.advance(state, rule, max, now)
  if (state.counted > 0) state.counted = Math.max(0, state.counted - (before - state.used))
  // A holder that vanished may have made its calls, so they are charged.
  if (state.held > 0) charge(state, rule, lapse(state, now), now)

  const ahead = cost > 0 ? claim.ahead : 0
  const short = cost - (max - state.used - state.held) + ahead
  if (short > 0 || ahead > 0 || max === 0 || state.blockedUntil > now) {
    refuse(state, claim, short, now)
  } else {
    claim.verdict = 'allowed'
    if (mayCharge && cost > 0) {
      if (state.used === 0 && state.held === 0) beginGeneration(state)
      if (rule.holds) {
        // In one process a holder cannot crash apart from its store, so there is one holder and no lease.
        claim.holder = state.generation
        hold(state, claim.holder, cost, now + FOREVER_MS)
      } else {
        algorithm.charge(state, rule, cost, now)
      }
    }
  }

  const { used, held, blockedUntil } = state
  let emptyMs = used > 0 ? algorithm.timeToFree(state, rule, max, used, now) : 0
  if (emptyMs > FOREVER_MS) emptyMs = FOREVER_MS
  const resetMs = blockedUntil > now + emptyMs ? blockedUntil - now : emptyMs
  if (claim.verdict === 'allowed') {
    claim.waitMs = used > 1 && algorithm.isGradual ? algorithm.timeToFree(state, rule, max, 1, now) : resetMs
  }
  claim.remaining = blockedUntil > now || used + held > max ? 0 : max - used - held
  claim.resetMs = resetMs
  claim.receipt = now + emptyMs
  claim.generation = state.generation
  state.expiresAt = held > 0 ? Math.max(now + resetMs, lastLeaseEnd(state) + rule.windowMs) : now + resetMs
}

/** Needs no max, which is only known with a request at hand. */
export function block(state: State, durationMs: number, now: number): void {
  state.blockedUntil = Math.max(state.blockedUntil, now + durationMs)
  state.expiresAt = Math.max(state.expiresAt, state.blockedUntil)
}

export function amend(state: State, claim: Claim, amendment: Amendment, amount: number, now: number): void {
  const { rule, max } = claim
  // A claim that asks for nothing brings the state up to date, and afterwards its expiry.
  const idle = idleClaim(claim)
  decide(state, idle, now, false)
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
  decide(state, idle, now, false)
  if (amendment !== 'charge' && amendment !== 'release') return
  claim.receipt = idle.receipt
  claim.generation = idle.generation
}
