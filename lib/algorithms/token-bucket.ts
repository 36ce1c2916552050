import type { Rule } from './rule.js'
import type { Algorithm } from './state.js'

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

/** Counts the tokens that are missing, not those that are left, so that a new max applies at once. */
export const tokenBucket: Algorithm = {
  isGradual: true,

  advance(state, rule, max, now) {
    const elapsed = now - state.stamp
    if (elapsed <= 0) return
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

  charge(state, _rule, amount, now) {
    if (state.used === 0) {
      state.stamp = now
      state.carry = 0
    }
    state.used += amount
  },

  credit(state, rule, max, amount, receipt, now) {
    // Without this charge the bucket might have filled up since, so only what it alone still lacks comes back.
    const left = rule.stepped ? Math.ceil((receipt - now) / rule.windowMs) * rule.windowMs : receipt - now
    const { whole, rest } = divideProduct(left, refillOf(rule, max), rule.windowMs)
    state.used -= Math.min(amount, state.used, rest > 0 ? whole + 1 : whole)
  },

  timeToFree(state, rule, max, permits, now) {
    const refill = refillOf(rule, max)
    const lead = state.used > 0 ? state.stamp - now : 0
    if (rule.stepped) return lead + Math.ceil(permits / refill) * rule.windowMs
    const { whole, rest } = divideProduct(permits, rule.windowMs, refill)
    return Math.max(1, lead + whole + Math.ceil((rest - (state.used > 0 ? state.carry : 0)) / refill))
  }
}
