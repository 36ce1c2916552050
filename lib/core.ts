export { decide } from './algorithms/decide.js'
export type { Amendment, Claim, Operation, Question, Result, Verdict } from './algorithms/operation.js'
export { partitionOf } from './algorithms/operation.js'
export type { Rule } from './algorithms/rule.js'
export type { State } from './algorithms/state.js'
export { createLimiter, type LimiterOptions } from './create-limiter.js'
export type { Override } from './engine/control/policy-control.js'
export type { Reason } from './engine/events.js'
export type { Decision, Lease } from './engine/lease.js'
export type { Limiter } from './engine/limiter.js'
export type { PolicyStats } from './engine/policy.js'
export type { Meter } from './listeners/metrics.js'
export type {
  AcquireOptions,
  LimiterChanges,
  MemoryStoreOptions,
  OverrideChanges,
  RedisStoreOptions,
  RemoteStoreOptions,
  SqlStoreOptions
} from './options/schemas.js'
export type { ConsumeOptions } from './outbound/consumer.js'
export type { CallRefusedError, ThrottleStats } from './outbound/scheduler.js'
export type { CallOptions, FetchWithOptions, ThrottleLimit } from './outbound/schemas.js'
export { createThrottle, type Throttle, type ThrottleOptions } from './outbound/throttle.js'
export type { Board, Note } from './stores/board.js'
export { memoryStore } from './stores/memory/memory-store.js'
export type { RedisClient } from './stores/redis/connection.js'
export { redisStore } from './stores/redis/redis-store.js'
export type { Backend, BatchContext } from './stores/remote/backend.js'
export { remoteStore } from './stores/remote/remote-store.js'
export type { PostgresPool } from './stores/sql/postgres-connection.js'
export { postgresStore } from './stores/sql/postgres-store.js'
export type { SqliteDatabase } from './stores/sql/sqlite-connection.js'
export { sqliteStore } from './stores/sql/sqlite-store.js'
export type { Store, StoreEvent, StoreStats } from './stores/store.js'
