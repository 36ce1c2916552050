import type { Rule } from './rule.js'
import type { Algorithm } from './state.js'

/** `push` makes room for this many more numbers, which would be most of a short log's memory. */
const PUSH_HEADROOM = 16

function segmentOf(rule: Rule, time: number): number {
  return Math.floor(time / rule.segmentMs)
}

/** A segment's permits return one window after its last hit: never early, and at most a segment late. */
export const slidingWindow: Algorithm = {
  isGradual: true,

  advance(state, rule, _max, now) {
    const log = state.log!
    // A clock that was set back counts as one that stood still.
    const setBackMs = log[log.length - 2]! - now
    for (let entry = 0; setBackMs > 0 && entry < log.length; entry += 2) log[entry]! -= setBackMs

    let expired = 0
    while (expired < log.length && log[expired]! + rule.windowMs <= now) {
      state.used -= log[expired + 1]!
      expired += 2
    }
    if (expired > 0) log.splice(0, expired)
  },

  charge(state, rule, permits, now) {
    const log = state.log!
    if (state.used === 0) {
      state.log = [now, permits]
    } else if (segmentOf(rule, now) > segmentOf(rule, log[log.length - 2]!)) {
      if (log.length < PUSH_HEADROOM) state.log = log.concat([now, permits])
      else log.push(now, permits)
    } else {
      log[log.length - 2] = now
      log[log.length - 1]! += permits
    }
    state.used += permits
  },

  credit(state, rule, _max, permits, receipt) {
    const log = state.log!
    const segment = segmentOf(rule, receipt.at)
    for (let entry = log.length - 2; entry >= 0; entry -= 2) {
      if (segmentOf(rule, log[entry]!) !== segment) continue
      const credited = Math.min(permits, log[entry + 1]!)
      state.used -= credited
      log[entry + 1]! -= credited
      if (log[entry + 1] === 0) log.splice(entry, 2)
      return
    }
  },

  timeToFree(state, rule, max, permits, now) {
    const beyond = permits - Math.max(state.used, max)
    const rounds = beyond > 0 ? Math.ceil(beyond / max) : 0
    let wanted = permits - rounds * max
    if (wanted > state.used) return (rounds + 1) * rule.windowMs
    const log = state.log!
    let entry = log.length - 2
    if (wanted < state.used) {
      for (entry = 0; wanted > log[entry + 1]!; entry += 2) wanted -= log[entry + 1]!
    }
    return log[entry]! - now + (rounds + 1) * rule.windowMs
  }
}
