import '../types/fastify.js'

export * from './core.js'
export type { PartitionKey } from './plugin/callers.js'
export type {
  PolicyName,
  PolicyReference,
  RateLimitOptions,
  RateLimitPolicyNames,
  Selection
} from './plugin/options.js'
export { rateLimitPlugin, rateLimitPlugin as default } from './plugin/plugin.js'
export type { RateLimits } from './plugin/registry.js'
export { problemSchema, refusalSchema } from './plugin/response-schemas.js'
export type { PolicyOptions } from './plugin/schemas.js'
