import type { Engine } from '../engine/engine.js'
import { type Limiter, PolicyLimiter } from '../engine/limiter.js'
import type { Policy, PolicyStats } from '../engine/policy.js'
import { InvalidOption, InvalidSetup, show, UnknownName } from '../options/errors.js'
import { validate } from '../options/validate.js'
import { named as throttleSchema } from '../outbound/schemas.js'
import { ScheduledThrottle, type Throttle } from '../outbound/throttle.js'
import type { Callers, PartitionKey } from './callers.js'
import type { PolicyName, Settings } from './options.js'
import { compilePolicy, type RoutePolicy } from './route-policy.js'
import type { PolicyOptions } from './schemas.js'

/** `app.rateLimits` */
export interface RateLimits {
  /** Adds a policy, from any plugin, before `ready`. */
  define(name: PolicyName, policy: PolicyOptions): void
  /** The limiter behind a policy, on the counters that its routes use. */
  limiter(name: PolicyName): Limiter<PartitionKey>
  /** The one throttle of that name in `throttles`. */
  throttle(name: string): Throttle
  /** This process's tallies, by policy. */
  stats(): Record<string, PolicyStats>
}

const LONGEST_NAME = 200

/** The policies and throttles of one registration. */
export class Registry implements RateLimits {
  readonly named = new Map<string, RoutePolicy>()
  isSealed = false
  readonly #policies: Policy[] = []
  readonly #limiters = new Map<string, PolicyLimiter>()
  readonly #throttles = new Map<string, ScheduledThrottle>()
  readonly #engine: Engine
  readonly #settings: Settings
  readonly #callers: Callers
  /** Keeps apart the inline policies of registrations in sibling scopes. */
  readonly #inlinePath: string

  constructor(engine: Engine, settings: Settings, callers: Callers, siblings: number) {
    this.#engine = engine
    this.#settings = settings
    this.#callers = callers
    this.#inlinePath = siblings === 0 ? 'inline' : `inline ${siblings + 1}`
    for (const [name, policy] of Object.entries(settings.policies ?? {})) this.define(name, policy)
    for (const [name, options] of Object.entries(settings.throttles ?? {})) {
      const clean = validate(throttleSchema, options, `throttle ${show(name)}`)
      this.#throttles.set(name, new ScheduledThrottle(engine, name, [name], clean, false))
    }
  }

  define(name: string, options: unknown): void {
    const place = `policy ${show(name)}`
    if (typeof name !== 'string' || name === '' || name.length > LONGEST_NAME) {
      throw new InvalidOption(place, `a name must be text of 1 to ${LONGEST_NAME} characters`)
    }
    if (this.isSealed) throw new InvalidSetup(`${place} is defined too late. Call define before the server is ready`)
    if (this.named.has(name)) throw new InvalidSetup(`${place} is defined twice. Give one of them another name`)
    const routePolicy = this.#compile(name, [name], place, options)
    this.named.set(name, routePolicy)
    this.#limiters.set(name, new PolicyLimiter(routePolicy.policy, place, this.#callers.locator(routePolicy), false))
  }

  limiter(name: string): Limiter<PartitionKey> {
    return lookUp(this.#limiters, name, 'policy', 'rateLimits.limiter')
  }

  throttle(name: string): Throttle {
    return lookUp(this.#throttles, name, 'throttle', 'rateLimits.throttle')
  }

  stats(): Record<string, PolicyStats> {
    return Object.fromEntries(this.#policies.map((policy) => [policy.name, policy.stats()]))
  }

  find(name: string, place: string): RoutePolicy {
    return lookUp(this.named, name, 'policy', place)
  }

  /** An inline policy goes by where it is written, which is the same in every process. */
  defineInline(place: string, options: unknown): RoutePolicy {
    const name = this.named.has(place) ? `${place} (inline)` : place
    return this.#compile(name, [this.#inlinePath, place], place, options)
  }

  /** A closing server waits for its requests, so these must not wait in a queue. */
  closeQueues(): void {
    for (const { queue } of [...this.#policies, ...this.#throttles.values()]) queue?.close()
  }

  #compile(name: string, path: readonly string[], place: string, options: unknown): RoutePolicy {
    const routePolicy = compilePolicy(this.#engine, this.#settings, name, path, place, options)
    this.#policies.push(routePolicy.policy)
    return routePolicy
  }

  async close(): Promise<void> {
    await Promise.all([...this.#limiters.values(), ...this.#throttles.values()].map((each) => each.close()))
  }
}

function lookUp<T>(entries: ReadonlyMap<string, T>, name: string, kind: string, place: string): T {
  const entry = entries.get(name)
  if (entry !== undefined) return entry
  throw new UnknownName(place, kind, show(name), [...entries.keys()].join(', ') || 'none')
}
