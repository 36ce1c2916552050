import type { Claim, Result } from '../algorithms/operation.js'
import { compileRule, isConcurrency, type Rule } from '../algorithms/rule.js'
import type { Space } from '../options/key.js'
import type { Shape } from '../options/limit.js'
import type { StoreErrorMode } from '../options/schemas.js'
import type { Engine } from './engine.js'
import type { Reason, Tallies } from './events.js'
import type { Holdup } from './queue/line.js'
import { Queue, wakeQueues } from './queue/queue.js'

/** Validated options, as far as the engine needs them. */
export interface PolicySpec extends Shape {
  /** Undefined where every call brings its own. */
  max: number | undefined
  cost?: number
  block?: number
  queue?: { limit: number; order?: 'oldest-first' | 'newest-first'; maxWait?: number }
  shadow?: boolean
  onStoreError?: StoreErrorMode
  /** Permits are held until this is known: that the call counts, or that its provider has seen it. */
  holdsUntil?: 'outcome' | 'delivery'
  /** Added by the library itself, so that users can neither see nor settle it. */
  isInternal?: boolean
}

export interface PolicyStats {
  allowed: number
  refused: number
  shadowRefused: number
  /** Callers that are waiting now. */
  queued: number
  /** Concurrency leases that are held now. */
  active: number
}

const DEFAULT_MAX_HOLD_MS = 300_000
const DEFAULT_MAX_WAIT_MS = 30_000
const OUTCOME_QUEUE: NonNullable<PolicySpec['queue']> = { limit: 10_000, maxWait: 3000 }

/** A named limit. It owns its numbers, and keeps its tallies. */
export class Policy implements Tallies {
  readonly engine: Engine
  readonly name: string
  readonly queue: Queue | undefined
  /** Its place among the limits that share its queue. */
  readonly queueIndex: number
  readonly isShadow: boolean
  readonly isConcurrency: boolean
  readonly isInternal: boolean
  /** What starts a block: overrunning the limit, overrunning its queue, or counted outcomes that reach max. */
  readonly blocksOn: 'limit' | 'queue' | 'outcome'
  spec!: PolicySpec
  rule!: Rule
  /** Undefined where every call brings its own. */
  max: number | undefined
  #cost = 1
  #blockMs = 0
  /** Permits a millisecond, at the most, under the rules that updates have replaced. */
  #fastestRate = 0

  allowed = 0
  shadowRefused = 0
  active = 0
  readonly refusals: Partial<Record<Reason, number>> = {}

  /** Limits that are given a `sharedQueue` report as one, under its name. */
  constructor(engine: Engine, name: string, id: string, spec: PolicySpec, sharedQueue?: Queue) {
    this.engine = engine
    this.name = name
    this.isShadow = spec.shadow ?? false
    this.isConcurrency = isConcurrency(spec)
    this.isInternal = spec.isInternal ?? false
    this.queue = sharedQueue ?? queueOf(engine, name, spec)
    this.queueIndex = this.queue?.addLimit() ?? 0
    this.blocksOn = spec.holdsUntil === 'outcome' ? 'outcome' : this.queue ? 'queue' : 'limit'
    this.#define(spec, id)
    if (!this.isInternal) engine.names.add(name)
    if (sharedQueue === undefined) engine.events.emit('policyAdded', this)
  }

  get maxHoldMs(): number {
    return this.spec.maxHold ?? DEFAULT_MAX_HOLD_MS
  }

  /** `ownMax` is the call's, and is needed where the policy has none. */
  claim(space: Space, key: string, cost: number = this.#cost, ownMax?: number): PolicyClaim {
    return new PolicyClaim(this, space, key, ownMax, cost, 0, this.#blockMs)
  }

  /** The counters stay, so the new numbers apply to what was already spent. */
  update(spec: PolicySpec): void {
    const { refill, max = 0 } = this.spec
    this.#fastestRate = Math.max(this.#fastestRate, (refill ?? max) / this.rule.windowMs)
    this.#define(spec, this.rule.id)
  }

  /** The receipt with which a claim can be refunded under the present rule. Under another window there is none. */
  receiptFor({ rule }: Claim, result: Result): Result | undefined {
    if (rule.windowMs !== this.rule.windowMs) return undefined
    if (rule === this.rule || rule.algorithm !== 'token-bucket') return result
    return { ...result, fastestRefill: Math.ceil(this.#fastestRate * rule.windowMs) }
  }

  /** Permits may have come free in the claim's partition. */
  wake(claim: Claim): void {
    wakeQueues(this.engine.store, this.queue?.name ?? this.name, claim)
  }

  /** Rejects if the store fails. */
  async command(kind: 'block' | 'reset', space: Space, key: string, durationMs: number): Promise<void> {
    const claim = this.claim(space, key, 0, 1)
    const pending = this.engine.store.run({ kind, claims: [claim], amount: durationMs })
    this.wake(claim)
    await pending
  }

  stats(): PolicyStats {
    const { allowed, shadowRefused, active } = this
    const refused = Object.values(this.refusals).reduce((sum, count) => sum + count, 0)
    return { allowed, refused, shadowRefused, queued: this.queue?.size ?? 0, active }
  }

  #define(spec: PolicySpec, id: string): void {
    const { holdsUntil, shadow, onStoreError } = spec
    this.spec = spec
    this.max = spec.max
    this.#cost = spec.cost ?? 1
    this.#blockMs = this.blocksOn === 'limit' ? (spec.block ?? 0) : 0
    const queued = this.queue !== undefined && (holdsUntil !== 'outcome' || spec.queue !== undefined)
    this.rule = compileRule(id, spec, { holds: holdsUntil !== undefined, shadow, queued, onStoreError })
  }
}

/** A shadow policy delays nobody. One that counts outcomes lets a call wait briefly for those that are still open. */
function queueOf(engine: Engine, name: string, { queue, shadow, holdsUntil }: PolicySpec): Queue | undefined {
  if (shadow || (queue === undefined && holdsUntil !== 'outcome')) return undefined
  const { limit, order = 'oldest-first', maxWait = DEFAULT_MAX_WAIT_MS } = queue ?? OUTCOME_QUEUE
  const waitsOut = ({ reason, waitMs }: Holdup): boolean => reason === 'limit' && (queue !== undefined || waitMs < 0)
  return new Queue(engine, { name, owner: 'policy', limit, unit: 'permits', order, maxWaitMs: maxWait, waitsOut })
}

/** A claim that remembers its policy. To a store it is plain data, as the rest is private. */
export class PolicyClaim implements Claim {
  readonly rule: Rule
  readonly space: Space
  readonly key: string
  readonly max: number
  readonly cost: number
  readonly ahead: number
  readonly blockMs: number
  readonly #policy: Policy
  readonly #ownMax: number | undefined

  constructor(
    policy: Policy,
    space: Space,
    key: string,
    ownMax: number | undefined,
    cost: number,
    ahead: number,
    blockMs: number
  ) {
    this.rule = policy.rule
    this.space = space
    this.key = key
    this.max = ownMax ?? policy.max!
    this.cost = cost
    this.ahead = ahead
    this.blockMs = blockMs
    this.#policy = policy
    this.#ownMax = ownMax
  }

  get policy(): Policy {
    return this.#policy
  }

  /** The same question under the policy's present numbers, but for the changes. */
  with({ ahead = 0, blockMs = this.blockMs }: Partial<Pick<Claim, 'ahead' | 'blockMs'>> = {}): PolicyClaim {
    return new PolicyClaim(this.#policy, this.space, this.key, this.#ownMax, this.cost, ahead, blockMs)
  }
}
