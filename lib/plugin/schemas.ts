import type { FastifyReply, FastifyRequest } from 'fastify'
import Type, { type Static } from 'typebox'
import type { Lease } from '../engine/lease.js'
import { Callback, CheckedElsewhere, Duration, Weight, Whole } from '../options/schema-kinds.js'
import {
  type AlgorithmName,
  type AlgorithmOptions,
  adaptive,
  behaviour,
  fixedWindow,
  onStoreError,
  services
} from '../options/schemas.js'

const { Enum, Literal, Optional, Union } = Type

/**
 * A method's parameters are bivariant, so a function may take a narrower request, such as one with a typed body.
 * The intersection keeps the alias in declaration files, where the method would otherwise become a plain function.
 */
type Method<Rest extends unknown[], Result> = { of(request: FastifyRequest, ...rest: Rest): Result }['of'] & {
  readonly length: number
}
export type OfRequest<Result> = Method<[], Result | Promise<Result>>
export type OnRejected = Method<[reply: FastifyReply, lease: Lease], unknown>
export type Counts = Method<[reply: FastifyReply], boolean | Promise<boolean>>
export type Identify = Method<[], string | number | undefined>

const amount = Union([Whole(0), Callback<OfRequest<number | string>>()])
const dictionary = Type.Unsafe<Record<string, unknown>>({ type: 'object' })

export const policy = Type.Object({
  ...behaviour.properties,
  /** Permits per window, in a full bucket, or at once. A new value applies at once to what was already spent. */
  max: amount,
  /** Permits that one request takes. Default 1. */
  cost: Optional(amount),
  /** Who shares a quota. Default: the verified caller, else the address. A function's `undefined` means the address. */
  partitionBy: Optional(Union([Enum(['identity', 'ip', 'none']), Callback<OfRequest<string | number | undefined>>()])),
  /** Which outcomes keep their charge. Default `'all'`. */
  count: Optional(Union([Enum(['all', 'failed', 'unauthenticated', 'succeeded']), Callback<Counts>()])),
  /** When to check. Default: as soon as the caller is known. */
  hook: Optional(Enum(['beforeAuth', 'onRequest', 'preValidation', 'preHandler'])),
  skip: Optional(Callback<OfRequest<boolean>>()),
  /** `false` leaves it out of the quota headers. */
  headers: Optional(Type.Boolean()),
  /** The status of its refusals. Default: the plugin's. */
  statusCode: Optional(Whole(400, 599)),
  onRejected: Optional(Callback<OnRejected>())
})

export const adaptivePolicy = Type.Object({
  ...adaptive.properties,
  /** A caller's share of the time in service. Default 1. */
  weight: Optional(Union([Weight(), Callback<OfRequest<number | string>>()])),
  /** How long a place is kept for a request whose client has left. Default 10 s. */
  maxHold: Optional(Duration(1)),
  partitionBy: policy.properties.partitionBy,
  skip: policy.properties.skip,
  /** The status of its refusals. Default 503. */
  statusCode: policy.properties.statusCode,
  onRejected: policy.properties.onRejected
})

export const reference = Type.Object({
  policy: CheckedElsewhere<unknown>(),
  cost: Optional(amount),
  global: Optional(Type.Boolean())
})

export const plugin = Type.Object({
  ...services.properties,
  /** With `timeWindow`, short for `default: { max, timeWindow }`. Inline policies that leave one out take it from here. */
  max: Optional(amount),
  timeWindow: Optional(Union([fixedWindow, Callback<OfRequest<Static<typeof fixedWindow>>>()])),
  policies: Optional(dictionary),
  throttles: Optional(dictionary),
  global: Optional(CheckedElsewhere<unknown>()),
  default: Optional(CheckedElsewhere<unknown>()),
  /** The verified caller. Default: the `id`, else the `sub`, of `request.user`. */
  identify: Optional(Callback<Identify>()),
  /** The prefix that counts as one IPv6 caller. Default 56. */
  ipv6Subnet: Optional(Whole(1, 128)),
  /** Addresses, CIDR ranges or a predicate that bypass all limits. */
  allowList: Optional(
    Union([Type.Unsafe<readonly string[]>(Type.Array(Type.String())), Type.String(), Callback<OfRequest<boolean>>()])
  ),
  /** Default `'x-ratelimit'`. */
  headers: Optional(Union([Enum(['x-ratelimit', 'ratelimit', 'ietf', 'both']), Literal(false)])),
  /** The status of a refusal. Default 429. */
  statusCode: Optional(Whole(400, 599)),
  /** Fastify's error shape, an RFC 9457 problem, or an `Error` for the error handler. Default `'json'`. */
  rejectWith: Optional(Enum(['json', 'problem', 'error'])),
  /** Status and headers are already set. If it sends nothing, the usual body goes out. */
  onRejected: Optional(Callback<OnRejected>()),
  /** While the store is down: count in this process, serve unlimited, or answer 503. Default `'local'`. */
  onStoreError: Optional(onStoreError)
})

export const top = Type.Object({
  /** Default `'allowed'`. */
  by: Optional(Enum(['allowed', 'refused'])),
  /** Default 10. */
  limit: Optional(Whole(1, 100))
})

/** On a route, the window and the refill may be functions of the request too. */
type OrFunctions<Options> = {
  [Name in keyof Options]: Name extends 'timeWindow' | 'refill'
    ? Options[Name] | ([Options[Name]] extends [undefined] ? never : OfRequest<NonNullable<Options[Name]>>)
    : Options[Name]
}

export type PolicyOptions = CountingOptions | AdaptiveOptions
type AdaptiveOptions = Static<typeof adaptivePolicy> & { timeWindow?: never; global?: never; policy?: never }
type CountingOptions = OrFunctions<AlgorithmOptions> &
  Static<typeof policy> & { global?: never; policy?: never } & (
    | { algorithm?: Exclude<AlgorithmName, 'concurrency'> }
    | { algorithm: 'concurrency'; count?: 'all' }
  )
/** An inline policy may leave `max` or `timeWindow` to the plugin's. */
export type InlinePolicy = PolicyOptions | Inheriting<CountingOptions>
type Inheriting<Options> = Options extends CountingOptions
  ? object & Omit<Options, 'max' | 'timeWindow'> & Partial<Pick<Options, 'max' | 'timeWindow'>>
  : never
export type Amount = Static<typeof amount>
