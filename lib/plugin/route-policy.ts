import type { Static } from 'typebox'
import { ruleId } from '../algorithms/rule.js'
import type { Engine } from '../engine/engine.js'
import { Policy, type PolicySpec } from '../engine/policy.js'
import { InvalidOption } from '../options/errors.js'
import { isAdaptive, type Rate, type Shape, validateAdaptive, validateLimit } from '../options/limit.js'
import { type Clean, isRecord } from '../options/validate.js'
import { POLICY_HINTS, refuseKeyParameter, type Settings } from './options.js'
import type { Counts, OfRequest, OnRejected } from './schemas.js'
import * as schemas from './schemas.js'

/** The points at which a request can be checked, in order. All but the first follow the hooks of their name. */
export const Stage = { beforeAuth: 0, onRequest: 1, preParsing: 2, preValidation: 3, preHandler: 4 } as const
export type Stage = (typeof Stage)[keyof typeof Stage]

const ADAPTIVE_MAX_HOLD_MS = 10_000

export type AmountOption = number | OfRequest<unknown>

type Validated = Omit<Clean<Static<typeof schemas.policy>>, 'queue'> &
  Shape &
  Pick<PolicySpec, 'queue'> & { weight?: AmountOption }
export type PolicySettings = Validated &
  Required<Pick<Validated, 'count' | 'partitionBy' | 'hook'>> & { rate?: RateFunctions }

/** A window and a refill that are functions of the request. */
type RateFunctions = Partial<Record<keyof Rate, OfRequest<unknown>>>

/** A policy of the plugin, with what is needed of it once a request has been checked. */
export class RequestPolicy extends Policy {
  /** How error messages name it. */
  readonly place: string
  readonly stage: Stage
  readonly count: 'all' | 'failed' | 'unauthenticated' | 'succeeded' | Counts
  /** It is there to keep guesses away from authentication, so it never waits for that. */
  readonly isGuard: boolean
  readonly isByIdentity: boolean
  /** How it shows in the quota headers: as a quota, only where there is no quota, or never. */
  readonly shows: 'first' | 'last' | 'never'
  readonly statusCode: number | undefined
  readonly onRejected: OnRejected | undefined

  /** `path` names the counters. */
  constructor(engine: Engine, name: string, path: readonly string[], place: string, settings: PolicySettings) {
    const { max, cost, weight, count } = settings
    super(engine, name, ruleId(path, settings), {
      ...settings,
      max: typeof max === 'number' ? max : undefined,
      cost: typeof cost === 'number' ? cost : undefined,
      weight: typeof weight === 'number' ? weight : undefined,
      byCall: settings.rate && (Object.keys(settings.rate) as (keyof Rate)[]),
      holdsUntil: count === 'all' ? undefined : 'outcome'
    })
    this.place = place
    this.stage = Stage[settings.hook]
    this.count = count
    this.isGuard = isGuard(count)
    this.isByIdentity = settings.partitionBy === 'identity'
    this.shows = settings.headers === false ? 'never' : this.rule.holds ? 'last' : 'first'
    this.statusCode = settings.statusCode
    this.onRejected = settings.onRejected
  }
}

/** A policy as a selection uses it: who pays, and how much. A selection that gives a cost uses a copy. */
export interface RoutePolicy {
  readonly policy: RequestPolicy
  readonly partitionBy: 'identity' | 'ip' | 'none' | OfRequest<unknown>
  /** Used while the policy has no fixed max. */
  readonly max: OfRequest<unknown> | undefined
  readonly rate: RateFunctions | undefined
  readonly cost: AmountOption
  readonly weight: OfRequest<unknown> | undefined
  readonly skip: OfRequest<unknown> | undefined
  /** `cost` is the selection's. */
  readonly hasOwnCost: boolean
}

/** Validates a policy's options, and fills in the defaults that depend on each other. */
export function readPolicy(options: unknown, place: string, plugin: Settings): PolicySettings {
  if (isAdaptive(options, place)) {
    const defaults = {
      partitionBy: 'identity',
      count: 'all',
      hook: 'onRequest',
      headers: false,
      statusCode: 503,
      maxHold: ADAPTIVE_MAX_HOLD_MS
    } as const
    return { ...defaults, ...validateAdaptive(schemas.adaptivePolicy, options, place) }
  }
  const functions = Object.entries(isRecord(options) ? options : {}).filter(
    ([name, value]) => (name === 'timeWindow' || name === 'refill') && typeof value === 'function'
  )
  // Stand-ins for them show whether the algorithm has such an option at all.
  const standIns = Object.fromEntries(functions.map(([name]) => [name, 1]))
  const spec = validateLimit(
    schemas.policy,
    isRecord(options) ? { ...options, ...standIns } : options,
    place,
    POLICY_HINTS
  )
  for (const [name, value] of functions) {
    refuseKeyParameter(value, name, place)
    Reflect.deleteProperty(spec, name)
  }
  const rate = functions.length > 0 ? Object.fromEntries(functions) : undefined
  const { count = 'all', onStoreError = plugin.onStoreError } = spec
  refuseKeyParameter(spec.max, 'max', place)
  const partitionBy = spec.partitionBy ?? (isGuard(count) || spec.hook === 'beforeAuth' ? 'ip' : 'identity')
  const hook = spec.hook ?? (isGuard(count) && partitionBy === 'ip' ? 'beforeAuth' : 'onRequest')
  if (partitionBy === 'identity' && (hook === 'beforeAuth' || count === 'unauthenticated')) {
    const cause = hook === 'beforeAuth' ? "hook: 'beforeAuth' runs" : "count: 'unauthenticated' counts"
    throw new InvalidOption(place, `${cause} before anyone is identified. Write partitionBy: 'ip'`)
  }
  if (count !== 'all' && typeof spec.block === 'object' && spec.block.after) {
    throw new InvalidOption(
      place,
      'block.after does not go with count, where the block starts once max outcomes have counted'
    )
  }
  if (spec.algorithm === 'concurrency' && count !== 'all') {
    throw new InvalidOption(place, "count does not belong to algorithm: 'concurrency', whose permits always return")
  }
  return { ...spec, count, onStoreError, partitionBy, hook, rate }
}

export function routePolicy(
  policy: RequestPolicy,
  { partitionBy, max, rate, cost = 1, weight, skip }: PolicySettings
): RoutePolicy {
  return { policy, partitionBy, max: ifFunction(max), weight: ifFunction(weight), rate, cost, skip, hasOwnCost: false }
}

function ifFunction(option: AmountOption | undefined): OfRequest<unknown> | undefined {
  return typeof option === 'function' ? option : undefined
}

/** Every policy on the plugin's engine that a request can be charged under is one of ours. */
export function policyOf({ policy }: { policy: Policy }): RequestPolicy {
  return policy as RequestPolicy
}

/** Any of these may read `request.user`, and may be async. */
export function hasFunctions({ partitionBy, max, rate, skip, cost, weight }: RoutePolicy): boolean {
  return (skip ?? max ?? rate ?? weight) !== undefined || typeof cost !== 'number' || typeof partitionBy !== 'string'
}

function isGuard(count: unknown): boolean {
  return count === 'failed' || count === 'unauthenticated'
}
