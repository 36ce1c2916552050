import Type, { type Static } from 'typebox'
import { Callback, Deadline, Duration, Instance, ValidDate, Weight, Whole } from './schema-kinds.js'

const { Enum, Optional } = Type

export const signal = Instance<AbortSignal>('an AbortSignal', ['addEventListener', 'throwIfAborted'])
export const onStoreError = Enum(['local', 'allow', 'deny'])
export const name = Type.String({ minLength: 1, maxLength: 200 })

const calendar = Type.Object({
  calendar: Enum(['hour', 'day', 'week', 'month']),
  /** An IANA name. Default UTC. */
  timeZone: Optional(Type.Union([Type.String({ maxLength: 100 }), Type.Null()])),
  /** Any moment at which a period began. */
  anchor: Optional(Type.Union([ValidDate(), Type.Number(), Type.String({ maxLength: 100 }), Type.Null()]))
})

/** Milliseconds, text such as `'1 minute'`, or a calendar period. */
export const fixedWindow = Type.Union([Duration(1), calendar])

/** The options that belong to one algorithm. */
export const algorithms = {
  'fixed-window': Type.Object({
    algorithm: Optional(Type.Literal('fixed-window')),
    timeWindow: fixedWindow
  }),
  'sliding-window': Type.Object({
    algorithm: Type.Literal('sliding-window'),
    timeWindow: Duration(1),
    /** Precision against memory. Default 10. */
    segments: Optional(Whole(1, 1000))
  }),
  'token-bucket': Type.Object({
    algorithm: Type.Literal('token-bucket'),
    timeWindow: Duration(1),
    /** Tokens added per `timeWindow`. Default `max`. */
    refill: Optional(Whole(1)),
    refillMode: Optional(Enum(['continuous', 'step']))
  }),
  concurrency: Type.Object({
    algorithm: Type.Literal('concurrency'),
    /** How long a permit may outlive its response. Default 5 minutes. */
    maxHold: Optional(Duration(1)),
    /** How soon Redis frees the permits of a crashed process. Default: the store's. */
    leaseTime: Optional(Duration(30))
  })
}

export const algorithmChoice = Type.Object({
  algorithm: Optional(Enum(['fixed-window', 'sliding-window', 'token-bucket', 'concurrency']))
})

/** `algorithmChoice` plus `adaptive`, which a policy may be and a throttle's limit may not. */
export const policyChoice = Type.Object({
  algorithm: Optional(Enum(['fixed-window', 'sliding-window', 'token-bucket', 'concurrency', 'adaptive']))
})

export const adaptive = Type.Object({
  algorithm: Type.Literal('adaptive'),
  /** Bounds on the limit that it finds. Equal, they make a fixed pool. Default: 1, and none. */
  min: Optional(Whole(1)),
  max: Optional(Whole(1)),
  /** Default: 100,000 calls in all, for 500 ms each. */
  queue: Optional(Type.Object({ limit: Optional(Whole(1, 1_000_000)), maxWait: Optional(Duration(1)) })),
  /** Report what it would refuse, but never refuse or delay. */
  shadow: Optional(Type.Boolean())
})

export const amounts = Type.Object({
  /** Permits per window, in a full bucket, or at once. */
  max: Whole(0),
  /** Permits that one call takes. Default 1. */
  cost: Optional(Whole(0))
})

export const behaviour = Type.Object({
  /** Wait for permits instead of being refused. `limit` counts permits per partition. */
  queue: Optional(
    Type.Object({
      limit: Whole(0),
      order: Optional(Enum(['oldest-first', 'newest-first'])),
      maxWait: Optional(Duration(0))
    })
  ),
  /** Refuse a partition for this long once it overruns the limit. */
  block: Optional(
    Type.Union([
      Duration(1),
      Type.Object({
        /** A duration, or a list that repeat offences climb. */
        for: Type.Union([Duration(1), Type.Array(Duration(1), { minItems: 1, maxItems: 100 })]),
        /** How many refusals in a window are tolerated first. Default 0. */
        after: Optional(Whole(0))
      })
    ])
  ),
  /** Count and report, but never refuse or delay. */
  shadow: Optional(Type.Boolean()),
  onStoreError: Optional(onStoreError)
})

export const services = Type.Object({
  store: Optional(Instance<object>('a store, such as memoryStore() or redisStore(client)', ['run', 'watch'])),
  meter: Optional(Instance<object>('an OpenTelemetry Meter', ['createHistogram', 'createObservableCounter']))
})

export const limiter = Type.Object({
  ...amounts.properties,
  ...behaviour.properties,
  ...services.properties,
  /** Names the counters. Required on a shared store. */
  name: Optional(name)
})

export const adaptiveLimiter = Type.Object({
  ...adaptive.properties,
  ...services.properties,
  weight: Optional(Weight()),
  name: limiter.properties.name
})

export const rate = Type.Object({
  /** This partition's window and refill, in place of the policy's. Required where that is a function of the request. */
  timeWindow: Optional(fixedWindow),
  refill: Optional(Whole(1))
})

export const acquire = Type.Object({
  ...rate.properties,
  cost: Optional(Type.Unsafe<number>(Type.Unknown())),
  /** This partition's limit, in place of the policy's. Required where that is a function of the request. */
  max: Optional(Whole(0)),
  signal: Optional(signal),
  /** Replaces the queue's `maxWait`. `0` never waits. */
  maxWait: Optional(Deadline())
})

export const admit = Type.Object({
  /** Adaptive limiters only: this caller's share. Default 1. */
  weight: Optional(Weight()),
  signal: acquire.properties.signal,
  maxWait: acquire.properties.maxWait
})

export const update = Type.Object({
  max: Optional(Whole(0)),
  timeWindow: Optional(Duration(1)),
  refill: Optional(Whole(1))
})

const changes = Type.Object({
  /** `0` shuts the caller out. */
  max: Optional(Whole(0)),
  /** Multiplies the max and the refill that the policy would give. */
  scale: Optional(
    Type.Unsafe<number | string>(Type.Number({ description: 'a number from 0 to 1000000', minimum: 0, maximum: 1e6 }))
  ),
  refill: Optional(Whole(1)),
  shadow: Optional(Type.Boolean()),
  note: Optional(Type.String({ maxLength: 500 })),
  /** Who made it. */
  by: Optional(Type.String({ maxLength: 200 }))
})

export const target = Type.Object({ key: Optional(Type.Unknown()) })

export const override = Type.Object({
  ...target.properties,
  ...changes.properties,
  /** It ends after this long. Default: never. */
  for: Optional(Duration(1))
})

export const storedOverride = Type.Object({
  ...changes.properties,
  policy: Type.String(),
  space: Optional(Whole(0, 3)),
  key: Optional(Type.String()),
  createdAt: Whole(0),
  expiresAt: Optional(Whole(0))
})

export const duration = Type.Object({ duration: Duration(0) })

const maxKeys = Whole(1, 100_000_000)

export const memoryStore = Type.Object({
  /** The most partitions kept, over all policies. Default 1,000,000. */
  maxKeys: Optional(maxKeys),
  /** Returns the time in epoch milliseconds. Default: the system's clocks. */
  clock: Optional(Callback<() => number>())
})

export const backend = Type.Object({
  run: Callback<unknown>(),
  batchSize: Optional(Whole(1)),
  maxBatches: Optional(Whole(1))
})

export const remoteStore = Type.Object({
  /** How long the server may be silent before that is an outage. Default 250 ms. */
  timeout: Optional(Duration(1)),
  /** How soon the concurrency permits of a crashed process return. Default 30 s. */
  leaseTime: Optional(Duration(30)),
  /** The most partitions whose last answer is kept for an outage. Default 1,000,000. */
  maxKeys: Optional(maxKeys)
})

export const redisStore = Type.Object({
  ...remoteStore.properties,
  /** Start of every key. Default `'frp:'`. */
  prefix: Optional(Type.String({ maxLength: 200 }))
})

export const sqlStore = Type.Object({
  ...remoteStore.properties,
  /** How long the database may be silent before that is an outage. Default 1 s. */
  timeout: Optional(Duration(1)),
  /** Default `'rate_limits'`. */
  table: Optional(
    Type.String({
      description: 'up to 50 letters, digits, hyphens and underscores, with a schema and a dot before them if need be',
      pattern: '^([\\w-]{1,63}\\.)?[\\w-]{1,50}$'
    })
  )
})

type Variants = { [Name in keyof typeof algorithms]: Static<(typeof algorithms)[Name]> }
type KeysOfAny<Union> = Union extends unknown ? keyof Union : never
type Exclusive<Union, Key extends PropertyKey = KeysOfAny<Union>> = Union extends unknown
  ? Union & { [Foreign in Exclude<Key, keyof Union>]?: never }
  : never

export type AlgorithmName = keyof Variants

/** One algorithm's options, where `Default` is the one that need not be named. */
export type AlgorithmOptions<Default extends AlgorithmName = 'fixed-window'> = Exclusive<
  {
    [Name in AlgorithmName]: Omit<Variants[Name], 'algorithm'> &
      (Name extends Default ? { algorithm?: Name } : { algorithm: Name })
  }[AlgorithmName]
>
export type StoreErrorMode = Static<typeof onStoreError>
export type AcquireOptions = Static<typeof acquire> & Static<typeof admit>
export type OverrideChanges = Omit<Static<typeof override>, 'key'>
export type LimiterChanges = Static<typeof update>
export type MemoryStoreOptions = Static<typeof memoryStore>
export type RemoteStoreOptions = Static<typeof remoteStore>
export type SqlStoreOptions = Static<typeof sqlStore>
export type RedisStoreOptions = Static<typeof redisStore>
