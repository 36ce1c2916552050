import type { StoredOverride } from '../engine/control/overrides.js'
import { publicKey } from '../options/key.js'
import type { RoutePolicy } from '../plugin/route-policy.js'
import type { Override, PolicyFacts } from './api.js'
import { count, duration, every } from './words.js'

const WHO = { identity: 'per user', ip: 'per address', none: 'for all callers together' }
const OUTCOMES = {
  failed: 'failed requests',
  unauthenticated: 'requests that get a 401',
  succeeded: 'successful requests'
}

export function factsOf(routePolicy: RoutePolicy): PolicyFacts {
  const { policy, partitionBy } = routePolicy
  const { name, form, isConcurrency, isShadow } = policy
  const kind = form.isAdaptive ? 'adaptive' : isConcurrency ? 'concurrency' : form.isBucket ? 'bucket' : 'window'
  const description = describe(routePolicy)
  return { name, description, kind, hasFixedMax: form.hasFixedMax, isOnePool: partitionBy === 'none', isShadow }
}

export function publicOverride(policy: string, stored: StoredOverride): Override {
  const { space, key, ...rest } = stored
  return { ...rest, policy, key: space === undefined ? undefined : publicKey(space, key!) }
}

/** "100 a minute per user" */
function describe(routePolicy: RoutePolicy): string {
  const { policy, partitionBy } = routePolicy
  const who = typeof partitionBy === 'function' ? 'per key' : WHO[partitionBy]
  const { spec, max, blockMs } = policy
  if (policy.pool !== undefined) {
    return `${max === Infinity ? 'As many' : `Up to ${count(max!)}`} at once as the service can take, shared ${who}`
  }
  const parts = [`${amountOf(routePolicy)} ${who}`]
  if (policy.count !== 'all') {
    parts.push(`counting only ${typeof policy.count === 'function' ? 'some outcomes' : OUTCOMES[policy.count]}`)
  }
  if (typeof routePolicy.cost === 'function') parts.push("at each request's own cost")
  else if (spec.cost !== undefined && spec.cost !== 1) parts.push(`at ${count(spec.cost)} a request`)
  if (spec.queue !== undefined) parts.push(`with a queue of ${count(spec.queue.limit!)}`)
  if (blockMs > 0) parts.push(`then blocked for ${duration(blockMs)}${policy.rule.blockLadder ? ' or more' : ''}`)
  return parts.join(', ')
}

function amountOf({ policy: { spec, max, isConcurrency, form }, rate }: RoutePolicy): string {
  const amount = max === undefined ? 'A varying number' : count(max)
  if (isConcurrency) return `${amount} at once`
  const { timeWindow, refill } = spec
  let period = "in the caller's own period"
  if (typeof timeWindow === 'number') period = every(timeWindow)
  else if (timeWindow !== undefined) period = `a calendar ${timeWindow.period} (${timeWindow.timeZone})`
  if (!form.isBucket || (refill ?? rate?.refill) === undefined) return `${amount} ${period}`
  return `${amount} in a burst, then ${refill === undefined ? "the caller's own rate" : count(refill)} ${period}`
}
