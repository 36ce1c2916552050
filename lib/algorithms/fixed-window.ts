import { periodAt } from '../options/calendar.js'
import type { Rule } from './rule.js'
import type { Algorithm } from './state.js'

function windowEnd({ calendar, windowMs }: Rule, now: number): number {
  return calendar === undefined ? now + windowMs : periodAt(calendar, now).end
}

export const fixedWindow: Algorithm = {
  isGradual: false,

  advance(state, rule, _max, now) {
    if (now >= state.stamp) state.used = 0
    // The window was shortened or moved, or the clock stepped back.
    else state.stamp = Math.min(state.stamp, windowEnd(rule, now))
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
