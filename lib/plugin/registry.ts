import { hash } from 'node:crypto'
import type { Static } from 'typebox'
import type { Engine } from '../engine/engine.js'
import { type Limiter, PolicyLimiter } from '../engine/limiter.js'
import type { Policy, PolicyStats } from '../engine/policy.js'
import { rankCallers, TopCallers } from '../listeners/top-callers.js'
import { InvalidOption, InvalidSetup, show, UnknownName } from '../options/errors.js'
import type { PartitionKey } from '../options/key.js'
import { isAdaptive } from '../options/limit.js'
import { isRecord, validate } from '../options/validate.js'
import { named as throttleSchema } from '../outbound/schemas.js'
import { ScheduledThrottle, type Throttle } from '../outbound/throttle.js'
import type { Callers } from './callers.js'
import type { PolicyName, Settings } from './options.js'
import { type PolicySettings, RequestPolicy, type RoutePolicy, readPolicy, routePolicy } from './route-policy.js'
import { type PolicyOptions, top as topSchema } from './schemas.js'

/** Estimates, over the last few minutes and all replicas. */
export interface TopCaller {
  readonly key: PartitionKey
  readonly allowed: number
  readonly refused: number
}

/** The plugin's `default` and `global` go by those names, if they are inline. */
type KnownName = PolicyName | 'default' | 'global'

/** `app.rateLimits` */
export interface RateLimits {
  /** Adds a policy, from any plugin, before `ready`. */
  define(name: PolicyName, policy: PolicyOptions): void
  /** The limiter behind a policy, on the counters that its routes use. */
  limiter(name: KnownName): Limiter<PartitionKey>
  /** The callers who use a policy most, or whom it refuses most. */
  top(name: KnownName, options?: Static<typeof topSchema>): Promise<TopCaller[]>
  /** The one throttle of that name in `throttles`. */
  throttle(name: string): Throttle
  /** This process's tallies, by policy. */
  stats(): Record<string, PolicyStats>
}

const LONGEST_NAME = 200
const MOST_POLICIES_IN_HANDLERS = 10_000

/** The policies and throttles of one registration. */
export class Registry implements RateLimits {
  readonly named = new Map<string, RoutePolicy>()
  isSealed = false
  #isClosed = false
  readonly #policies: Policy[] = []
  readonly #inHandlers = new Map<string, RequestPolicy>()
  /** Where each policy is selected by name or written inline. */
  readonly placesOf = new Map<Policy, Set<string>>()
  /** Named and inline ones. */
  readonly all = new Map<string, RoutePolicy>()
  readonly #limiters = new Map<string, PolicyLimiter>()
  readonly throttles = new Map<string, ScheduledThrottle>()
  readonly engine: Engine
  readonly #settings: Settings
  readonly callers: Callers
  readonly topCallers: TopCallers
  /** Keeps apart the inline policies of registrations in sibling scopes. */
  readonly #inlinePath: string

  constructor(engine: Engine, settings: Settings, callers: Callers, siblings: number) {
    this.engine = engine
    this.#settings = settings
    this.callers = callers
    this.topCallers = new TopCallers(engine)
    this.#inlinePath = siblings === 0 ? 'inline' : `inline ${siblings + 1}`
    for (const [name, policy] of Object.entries(settings.policies ?? {})) this.define(name, policy)
    for (const [name, options] of Object.entries(settings.throttles ?? {})) {
      const clean = validate(throttleSchema, options, `throttle ${show(name)}`)
      this.throttles.set(name, new ScheduledThrottle(engine, name, [name], clean, false))
    }
  }

  get isEmpty(): boolean {
    return this.named.size + this.throttles.size === 0
  }

  define(name: string, options: unknown): void {
    const place = `policy ${show(name)}`
    if (typeof name !== 'string' || name === '' || name.length > LONGEST_NAME) {
      throw new InvalidOption(place, `a name must be text of 1 to ${LONGEST_NAME} characters`)
    }
    if (this.isSealed) throw new InvalidSetup(`${place} is defined too late. Call define before the server is ready`)
    if (this.named.has(name)) throw new InvalidSetup(`${place} is defined twice. Give one of them another name`)
    const settings = readPolicy(options, place, this.#settings)
    const named = routePolicy(this.#add(name, [name], place, settings), settings)
    this.named.set(name, named)
    this.all.set(name, named)
  }

  limiter(name: string): Limiter<PartitionKey> {
    if (!this.#limiters.has(name)) {
      const found = this.findAny(name, 'rateLimits.limiter')
      this.#limiters.set(name, new PolicyLimiter(found.policy, found.policy.place, this.callers.locator(found), false))
      if (this.#isClosed) this.#limiters.get(name)!.close()
    }
    return this.#limiters.get(name)!
  }

  async top(name: string, options: Static<typeof topSchema> = {}): Promise<TopCaller[]> {
    const { policy } = this.findAny(name, 'rateLimits.top')
    const { by = 'allowed', limit = 10 } = validate(topSchema, options, policy.place)
    return rankCallers((await this.topCallers.of([name])).get(name)!, by, limit)
  }

  throttle(name: string): Throttle {
    return lookUp(this.throttles, name, 'throttle', 'rateLimits.throttle')
  }

  stats(): Record<string, PolicyStats> {
    return Object.fromEntries(this.#policies.map((policy) => [policy.name, policy.stats()]))
  }

  find(name: string, place: string): RoutePolicy {
    return lookUp(this.named, name, 'policy', place)
  }

  /** Like `find`, but an inline policy will do too. */
  findAny(name: string, place: string): RoutePolicy {
    return lookUp(this.all, name, 'policy', place)
  }

  /** An inline policy goes by where it is written, which is the same in every process. */
  defineInline(place: string, options: unknown): RoutePolicy {
    const name = this.named.has(place) ? `${place} (inline)` : place
    const settings = this.#readInline(place, options)
    this.all.set(name, routePolicy(this.#add(name, [this.#inlinePath, place], place, settings), settings))
    return this.all.get(name)!
  }

  /** A handler writes its inline policy anew on each call, so it goes by its route and its options. */
  defineInHandler(route: string, options: unknown): RoutePolicy {
    const settings = this.#readInline(route, options)
    const text = JSON.stringify({ ...settings, cost: 0 }, (_name, value: unknown) =>
      typeof value === 'function' ? 'function' : value
    )
    const place = `${route} (${hash('sha1', text).slice(0, 8)})`
    if (!this.#inHandlers.has(place)) {
      if (this.#inHandlers.size === MOST_POLICIES_IN_HANDLERS) {
        throw new InvalidSetup(`${route}: checkRateLimit got too many different policies. Write max as a function`)
      }
      this.#inHandlers.set(place, this.#add(place, [this.#inlinePath, place], place, settings))
      this.all.set(place, routePolicy(this.#inHandlers.get(place)!, settings))
    }
    return routePolicy(this.#inHandlers.get(place)!, settings)
  }

  /** A closing server waits for its requests, so these must not wait in a queue. */
  closeQueues(): void {
    for (const { queue } of [...this.#policies, ...this.throttles.values()]) queue?.close()
  }

  /** What an inline policy leaves out of `max` and `timeWindow`, it takes from the plugin's. */
  #readInline(place: string, options: unknown): PolicySettings {
    if (!isRecord(options) || isAdaptive(options, place)) return readPolicy(options, place, this.#settings)
    const hasWindow = String(options.algorithm).trim().toLowerCase() !== 'concurrency'
    const { max = this.#settings.max, timeWindow = hasWindow ? this.#settings.timeWindow : undefined } = options
    return readPolicy({ ...options, max, timeWindow }, place, this.#settings)
  }

  #add(name: string, path: readonly string[], place: string, settings: PolicySettings): RequestPolicy {
    const policy = new RequestPolicy(this.engine, name, path, place, settings)
    this.#policies.push(policy)
    return policy
  }

  async close(): Promise<void> {
    this.#isClosed = true
    await Promise.all([...this.#limiters.values(), ...this.throttles.values()].map((each) => each.close()))
  }
}

function lookUp<T>(entries: ReadonlyMap<string, T>, name: string, kind: string, place: string): T {
  const entry = entries.get(name)
  if (entry !== undefined) return entry
  throw new UnknownName(place, kind, show(name), [...entries.keys()].slice(0, 50).join(', ') || 'none')
}
