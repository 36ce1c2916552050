import type { Lease } from '../lib/engine/lease.js'
import type { PolicyName, Selection } from '../lib/plugin/options.js'
import type { RateLimits } from '../lib/plugin/registry.js'
import type { Usage } from '../lib/plugin/usage.js'

declare module 'fastify' {
  interface FastifyInstance {
    readonly rateLimits: RateLimits
    /** Sets the selection for the routes of this scope and its children that make none themselves. */
    useRateLimit(selection: Selection): this
  }

  interface FastifyRequest {
    /** The refusing or tightest policy's answer, or `null` if no policy has been checked. */
    readonly rateLimit: Lease | null
    /** The caller's address as limits see it: an IPv4 address, an IPv6 subnet, or `'unknown'`. */
    readonly rateLimitAddress: string
    /**
     * Checks policies from inside a handler, and sets the headers. A refusal is thrown as `FST_RATE_LIMITED`.
     * Resolves with `null` if none of them applies.
     */
    checkRateLimit(selection: Selection): Promise<Lease | null>
    /** What this caller has used of the named policies, or of the route's. It spends nothing. */
    rateLimitUsage(names?: PolicyName | readonly PolicyName[]): Promise<Usage[]>
  }

  interface FastifyContextConfig {
    /** The policies that apply to this route besides `global`, or `false` for none at all. */
    rateLimit?: Selection
  }
}
