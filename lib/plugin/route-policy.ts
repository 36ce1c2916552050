import { ruleId } from '../algorithms/rule.js'
import type { Engine } from '../engine/engine.js'
import { Policy } from '../engine/policy.js'
import { InvalidOption } from '../options/errors.js'
import { validateLimit } from '../options/limit.js'
import { POLICY_HINTS, refuseKeyParameter, type Settings } from './options.js'
import type { Counts, OfRequest, OnRejected } from './schemas.js'
import * as schemas from './schemas.js'

/** The points in a request's life at which policies are checked, in order. */
export const Stage = { beforeAuth: 0, onRequest: 1, preValidation: 2, preHandler: 3 } as const
export type Stage = (typeof Stage)[keyof typeof Stage]

export type AmountOption = number | OfRequest<unknown>

/** A policy with the options that concern requests. A selection that gives a cost, or picks it, uses a copy. */
export interface RoutePolicy {
  readonly policy: Policy
  /** How error messages name it. */
  readonly place: string
  readonly stage: Stage
  readonly partitionBy: 'identity' | 'ip' | 'none' | OfRequest<unknown>
  /** Used while the policy has no fixed max. */
  readonly max: OfRequest<unknown> | undefined
  readonly cost: AmountOption
  readonly skip: OfRequest<unknown> | undefined
  readonly count: 'all' | 'failed' | 'succeeded' | Counts
  readonly onRejected: OnRejected | undefined
  /** `cost` is the selection's. */
  readonly hasOwnCost: boolean
  /** A function chose it, and may choose otherwise for an identified caller. */
  readonly isPicked: boolean
}

/** `path` names the counters. */
export function compilePolicy(
  engine: Engine,
  settings: Settings,
  name: string,
  path: readonly string[],
  place: string,
  options: unknown
): RoutePolicy {
  const spec = validateLimit(schemas.policy, options, place, POLICY_HINTS)
  const { max, cost = 1, count = 'all', onStoreError = settings.onStoreError } = spec
  refuseKeyParameter(max, 'max', place)
  const partitionBy = spec.partitionBy ?? (count === 'failed' || spec.hook === 'beforeAuth' ? 'ip' : 'identity')
  const hook = spec.hook ?? (count === 'failed' && partitionBy === 'ip' ? 'beforeAuth' : 'onRequest')
  if (hook === 'beforeAuth' && partitionBy === 'identity') {
    throw new InvalidOption(place, "hook: 'beforeAuth' runs before anyone is identified. Write partitionBy: 'ip'")
  }
  if (spec.algorithm === 'concurrency' && count !== 'all') {
    throw new InvalidOption(place, "count does not belong to algorithm: 'concurrency', whose permits always return")
  }
  const fixed = { max: typeof max === 'number' ? max : undefined, cost: typeof cost === 'number' ? cost : undefined }
  return {
    policy: new Policy(engine, name, ruleId(path, spec), {
      ...spec,
      ...fixed,
      onStoreError,
      holdsUntil: count === 'all' ? undefined : 'outcome'
    }),
    place,
    stage: Stage[hook],
    partitionBy,
    max: typeof max === 'function' ? max : undefined,
    cost,
    skip: spec.skip,
    count,
    onRejected: spec.onRejected,
    hasOwnCost: false,
    isPicked: false
  }
}

/** Any of these may read `request.user`, and may be async. */
export function hasFunctions({ partitionBy, max, skip, cost }: RoutePolicy): boolean {
  return skip !== undefined || max !== undefined || typeof cost !== 'number' || typeof partitionBy !== 'string'
}

/** Something is left to do when the response is over. */
export function followsOutcome({ policy }: RoutePolicy): boolean {
  return policy.rule.holds
}
