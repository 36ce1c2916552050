import '../types/fastify.js'

export * from './core.js'
export type { PartitionKey } from './options/key.js'
export type {
  PolicyName,
  PolicyReference,
  RateLimitOptions,
  RateLimitPolicyNames,
  Selection
} from './plugin/options.js'
export { rateLimitPlugin, rateLimitPlugin as default } from './plugin/plugin.js'
export type { RateLimits, TopCaller } from './plugin/registry.js'
export { problemSchema, refusalSchema } from './plugin/response-schemas.js'
export type { PolicyOptions } from './plugin/schemas.js'
export type { Usage } from './plugin/usage.js'
