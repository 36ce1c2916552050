import type { Rule } from './rule.js'
import type { Algorithm } from './state.js'

export function windowEnd(rule: Rule, now: number): number {
  if (rule.calendar === undefined) return now + rule.windowMs
  if (rule.calendar !== 'month') return now - (now % rule.windowMs) + rule.windowMs
  const date = new Date(now)
  return Date.UTC(date.getUTCFullYear(), date.getUTCMonth() + 1)
}

export const fixedWindow: Algorithm = {
  isGradual: false,

  advance(state, rule, _max, now) {
    if (now >= state.stamp) state.used = 0
    // The window was shortened, or the clock stepped back.
    else if (state.stamp > now + rule.windowMs && rule.calendar === undefined) state.stamp = now + rule.windowMs
  },

  charge(state, rule, permits, now) {
    if (state.used === 0) state.stamp = windowEnd(rule, now)
    state.used += permits
  },

  credit(state, _rule, _max, permits) {
    state.used -= Math.min(permits, state.used)
  },

  timeToFree(state, rule, max, permits, now) {
    const end = state.used > 0 ? state.stamp : windowEnd(rule, now)
    const beyond = permits - Math.max(state.used, max)
    return beyond > 0 ? end - now + Math.ceil(beyond / max) * rule.windowMs : end - now
  }
}
