import type { Rule } from './rule.js'
import type { Algorithm, State } from './state.js'

/** Quotient and remainder of a × b / divisor, exact even where the product is past 2^53. */
function divideProduct(a: number, b: number, divisor: number): { whole: number; rest: number } {
  const product = a * b
  let whole = Math.floor(product / divisor)
  let rest = product - whole * divisor
  if (product > Number.MAX_SAFE_INTEGER) {
    const exact = BigInt(a) * BigInt(b)
    whole = Number(exact / BigInt(divisor))
    rest = Number(exact % BigInt(divisor))
  }
  return { whole, rest }
}

function refillOf(rule: Rule, max: number): number {
  return rule.refill || max || 1
}

/** Keeps `carry` the same fraction of a token when an update has changed the window. */
function rescale(state: State, { windowMs, idWindowMs }: Rule): void {
  const countedInMs = state.carryWindowMs || idWindowMs || windowMs
  if (countedInMs !== windowMs) state.carry = divideProduct(state.carry, windowMs, countedInMs).whole
  if (state.carry >= windowMs) state.carry = 0
  state.carryWindowMs = windowMs === idWindowMs ? 0 : windowMs
}

/** Counts the tokens that are missing, not those that are left, so that a new max applies at once. */
export const tokenBucket: Algorithm = {
  isGradual: true,

  advance(state, rule, max, now) {
    rescale(state, rule)
    // A clock that was set back counts as one that stood still.
    if (state.stamp > now) state.stamp = now
    const elapsed = now - state.stamp
    let tokens: number
    if (rule.stepped) {
      const periods = Math.floor(elapsed / rule.windowMs)
      tokens = periods * refillOf(rule, max)
      state.stamp += periods * rule.windowMs
    } else {
      const { whole, rest } = divideProduct(elapsed, refillOf(rule, max), rule.windowMs)
      const carried = Math.floor((state.carry + rest) / rule.windowMs)
      tokens = whole + carried
      state.carry += rest - carried * rule.windowMs
      state.stamp = now
    }
    state.used -= Math.min(tokens, state.used)
  },

  charge(state, rule, permits, now) {
    if (state.used === 0) {
      state.stamp = now
      state.carry = 0
      rescale(state, rule)
    }
    state.used += permits
  },

  // Without the charge, the bucket might have been full at some time since, and refills past full are lost. So a
  // refund is no larger than what has been missing all the while: what was missing then, less refills and refunds.
  credit(state, rule, max, permits, receipt) {
    const missingThen = Math.max(permits, receipt.used - 1 - Math.abs(state.credited - receipt.credited))
    const refill = Math.max(refillOf(rule, max), receipt.fastestRefill ?? 0)
    const sinceMs = state.stamp - receipt.at
    const refilledMs = rule.stepped ? Math.ceil(sinceMs / rule.windowMs) * rule.windowMs : sinceMs
    const { whole, rest } = divideProduct(refilledMs, refill, rule.windowMs)
    const missingSince = missingThen - whole
    if (missingSince <= 0) return

    let tokens = Math.min(permits, missingSince)
    state.credited = Math.min(state.credited + tokens, Number.MAX_SAFE_INTEGER)
    if (missingSince <= permits) state.carry -= rest
    if (state.carry < 0) {
      state.carry += rule.windowMs
      tokens--
    }
    state.used -= Math.min(tokens, state.used)
  },

  timeToFree(state, rule, max, permits, now) {
    const refill = refillOf(rule, max)
    const lead = state.used > 0 ? state.stamp - now : 0
    if (rule.stepped) return lead + Math.ceil(permits / refill) * rule.windowMs
    const { whole, rest } = divideProduct(permits, rule.windowMs, refill)
    return Math.max(1, lead + whole + Math.ceil((rest - (state.used > 0 ? state.carry : 0)) / refill))
  }
}
