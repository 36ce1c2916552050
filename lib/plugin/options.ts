import type { Static } from 'typebox'
import type { Services } from '../listeners/start-engine.js'
import { InvalidOption } from '../options/errors.js'
import { type Clean, type Hints, isRecord, validate } from '../options/validate.js'
import type { NamedThrottleOptions } from '../outbound/schemas.js'
import type { Amount, InlinePolicy, OfRequest, PolicyOptions } from './schemas.js'
import * as schemas from './schemas.js'

/** Add your policies' names to this interface, and a misspelt one no longer compiles. */
// biome-ignore lint/suspicious/noEmptyInterface: applications augment it
export interface RateLimitPolicyNames {}

export type PolicyName = keyof RateLimitPolicyNames extends never ? string : keyof RateLimitPolicyNames & string

export interface PolicyReference {
  policy: PolicyName | InlinePolicy | readonly (PolicyName | InlinePolicy)[]
  /** Replaces the policy's cost. */
  cost?: Amount
  /** `false` leaves the plugin's `global` out. */
  global?: boolean
  max?: never
}

type Choice = PolicyName | InlinePolicy | PolicyReference

/** Which policies apply. */
export type Selection = Choice | readonly Choice[] | false | OfRequest<PolicyName | readonly PolicyName[] | false>

interface SelectionOptions {
  policies?: { readonly [Name in PolicyName]?: PolicyOptions }
  /** Outbound throttles, for `app.rateLimits.throttle(name)`. */
  throttles?: Readonly<Record<string, NamedThrottleOptions>>
  /** Applies on top of every route's own selection. `false` also keeps `max` from being the default. */
  global?: Selection | true
  /** Applies to routes that make no selection. */
  default?: Selection
}

export interface RateLimitOptions
  extends Omit<Static<typeof schemas.plugin>, keyof SelectionOptions | keyof Services>,
    SelectionOptions,
    Services {}

export type Settings = Clean<Static<typeof schemas.plugin>>

/** What to write for the options of @fastify/rate-limit, in a policy. */
export const POLICY_HINTS: Hints = {
  keyGenerator: 'Write partitionBy: (request) => key in the policy',
  ban: "Write block: '1h' in the policy",
  groupId: 'Define a policy under policies, and name it on each route that shares it',
  errorResponseBuilder: 'Write onRejected: (request, reply, lease) => reply.send(body)',
  onExceeded: 'Write onRejected',
  onBanReach: "Write onRejected, and look for lease.reason === 'blocked'",
  onExceeding: 'Read request.rateLimit in a hook of your own',
  skipOnError: "Write onStoreError: 'allow'",
  continueExceeding: 'A refused request spends nothing. To keep a caller out, write block in the policy',
  exponentialBackoff: "Write block: '1h' in the policy",
  allowList: 'Write skip: (request) => boolean, or allowList in the options of the plugin',
  global: 'Write { policy: { max, timeWindow }, global: false }'
}

const IN_A_POLICY =
  "It belongs in a policy, such as default: { max: 100, timeWindow: '1 minute' }, which a route's own replaces, or global, which adds to it"

const WRITE_HEADERS = "Write headers: 'x-ratelimit', 'ratelimit', 'ietf', 'both' or false"

const PLUGIN_HINTS: Hints = {
  ...POLICY_HINTS,
  ...Object.fromEntries(['algorithm', ...Object.keys(schemas.policy.properties)].map((key) => [key, IN_A_POLICY])),
  redis: 'Write store: redisStore(client)',
  nameSpace: 'Write store: redisStore(client, { prefix })',
  cache: 'Write store: memoryStore({ maxKeys })',
  enableDraftSpec: "Write headers: 'ratelimit'",
  addHeaders: WRITE_HEADERS,
  addHeadersOnExceeding: WRITE_HEADERS
}

export function readSettings(options: unknown): Settings {
  // Fastify's own options for register arrive in the same object.
  const registerOptions = { prefix: undefined, logLevel: undefined, logSerializers: undefined }
  const own = isRecord(options) ? { ...options, ...registerOptions } : options
  const settings = validate(schemas.plugin, own, 'fastify-rate-policies', PLUGIN_HINTS)
  refuseKeyParameter(settings.allowList, 'allowList', 'fastify-rate-policies')
  return withDefault(settings)
}

/** `max` and `timeWindow` are the default policy. As in @fastify/rate-limit, `global: false` leaves routes to opt in. */
function withDefault(settings: Settings): Settings {
  const { max, timeWindow, global } = settings
  if (max === undefined || global === false) return settings
  if (settings.default !== undefined) {
    throw new InvalidOption('fastify-rate-policies', 'max and timeWindow are short for default. Give one or the other')
  }
  return { ...settings, default: { max, timeWindow }, global: global === true ? undefined : global }
}

/** @fastify/rate-limit passes the key too. Here it would be undefined, and `key !== 'x'` would exempt everybody. */
export function refuseKeyParameter(option: unknown, name: string, place: string): void {
  if (typeof option === 'function' && option.length > 1) {
    throw new InvalidOption(
      place,
      `${name} gets the request alone. Read request.user or request.rateLimitAddress, not a key`
    )
  }
}
