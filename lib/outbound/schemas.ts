import Type, { type Static } from 'typebox'
import { Callback, CheckedElsewhere, Deadline, Duration, Whole } from '../options/schema-kinds.js'
import { type AlgorithmOptions, amounts, name, services, signal } from '../options/schemas.js'

const { Optional } = Type

export const limit = Type.Object({
  ...amounts.properties,
  /** For costs that differ by limit. */
  name: Optional(name),
  /** `'none'`: all keys share it. Default `'key'`. */
  partitionBy: Optional(Type.Enum(['key', 'none']))
})

/** The algorithm defaults to `'sliding-window'`. */
export type ThrottleLimit = AlgorithmOptions<'sliding-window'> & Static<typeof limit>

export const update = Type.Object({
  limits: Type.Unsafe<readonly ThrottleLimit[]>(Type.Array(Type.Unknown()))
})

export const named = Type.Object({
  ...update.properties,
  /** How long after its start the provider has surely seen a call. Default 250 ms. */
  deliveryTime: Optional(Duration(0)),
  /** Space calls evenly over the shortest window instead of bursting. */
  spread: Optional(Type.Boolean()),
  /** `limit` counts waiting calls per key. Default: 10,000 and no deadline. */
  queue: Optional(Type.Object({ limit: Optional(Whole(0)), maxWait: Optional(Deadline()) })),
  /** How often a throttled call is tried again. Default 3. */
  retries: Optional(Whole(0)),
  /** The longest pause that a provider can cause. Default 1 hour. */
  maxPause: Optional(Duration(0)),
  /** Says whether a result or an error means "throttled". `undefined` leaves it to the status code. */
  isThrottled: Optional(Callback<(resultOrError: unknown) => boolean | undefined | Promise<boolean | undefined>>())
})

export const throttle = Type.Object({
  ...named.properties,
  ...services.properties,
  /** Names the counters. Required on a shared store. */
  name: Optional(name)
})

export const partition = Type.Object({
  /** Each key, such as an account, has its own limits and pauses. */
  key: Optional(CheckedElsewhere<string | number>())
})

type CallCost = number | Readonly<Record<string, number>>
type CostOf<Source> = (source: Source) => CallCost | undefined | Promise<CallCost | undefined>

export const call = Type.Object({
  ...partition.properties,
  /** For every limit, or by limit name. */
  cost: Optional(CheckedElsewhere<CallCost>()),
  /** Higher goes first. Default 0. */
  priority: Optional(Type.Number({ minimum: -Number.MAX_SAFE_INTEGER, maximum: Number.MAX_SAFE_INTEGER })),
  signal: Optional(signal),
  maxWait: Optional(Deadline())
})

export const fetchWith = Type.Object({
  ...call.properties,
  /** Or a function of the request, which may read its body. */
  cost: Optional(CheckedElsewhere<CallCost | CostOf<Request>>()),
  /** The real cost, from the response. It may read the body. `undefined` leaves the estimate. */
  settle: Optional(Callback<CostOf<Response>>())
})

export const consume = Type.Object({
  ...call.properties,
  onError: Optional(Callback<(error: unknown, item: unknown) => unknown>())
})

export const close = Type.Object({
  /** Let the waiting calls run, and resolve when all calls have ended. */
  drain: Optional(Type.Boolean())
})

export type CallOptions = Static<typeof call>
export type FetchWithOptions = Static<typeof fetchWith>
export type NamedThrottleOptions = Static<typeof named>
