import { compileRule, type Rule } from '../algorithms/rule.js'
import type { Shape } from '../options/limit.js'
import type { StoreErrorMode } from '../options/schemas.js'
import type { Reason } from './charge.js'
import type { Ledger } from './ledger.js'
import { type QueueOptions, WaitQueue } from './wait-queue.js'

/** Validated options, as far as the engine needs them. */
export interface PolicySpec extends Shape {
  /** Undefined where every call brings its own. */
  max: number | undefined
  cost?: number
  block?: number
  queue?: QueueOptions
  /** Only some outcomes count, so an overrun by calls that are still running must not block. */
  countsOutcomes?: boolean
  shadow?: boolean
  /** `wait` is for throttles. */
  onStoreError?: StoreErrorMode | 'wait'
  /** A throttle's permits are held until the provider has seen the call, and only then start their time. */
  untilDelivered?: boolean
  /** Added by the library itself, so that users can neither see nor settle it. */
  internal?: boolean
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

/** A named limit and its tallies. */
export class Policy {
  readonly ledger: Ledger
  readonly name: string
  readonly queue: WaitQueue | undefined
  /** Its place among the policies that share its queue. */
  readonly queueIndex: number
  readonly onStoreError: StoreErrorMode | 'wait'
  readonly blockMs: number
  /** What starts a block: overrunning the limit, overrunning its queue, or counted outcomes that reach max. */
  readonly blocksOn: 'limit' | 'queue' | 'count'
  readonly internal: boolean
  spec!: PolicySpec
  rule!: Rule
  max: number | undefined
  cost!: number

  allowed = 0
  shadowRefused = 0
  active = 0
  readonly refusals: Record<Reason, number> = {
    limit: 0,
    'too-costly': 0,
    blocked: 0,
    'queue-full': 0,
    'queue-timeout': 0,
    'store-unavailable': 0,
    closed: 0
  }

  /** A throttle's policies share its queue, and have no tallies of their own. */
  constructor(ledger: Ledger, name: string, id: string, spec: PolicySpec, throttleQueue?: WaitQueue) {
    this.ledger = ledger
    this.name = name
    this.queue = spec.queue && !spec.shadow ? new WaitQueue(ledger, name, spec.queue) : throttleQueue
    this.queueIndex = this.queue?.enrol() ?? 0
    this.onStoreError = spec.onStoreError ?? 'local'
    this.blockMs = spec.block ?? 0
    this.blocksOn = spec.countsOutcomes ? 'count' : this.queue ? 'queue' : 'limit'
    this.internal = spec.internal ?? false
    this.update(spec, id)
    if (!this.internal) ledger.names.add(name)
    if (throttleQueue === undefined) ledger.policies.push(this)
  }

  /** The counters stay, so the new numbers apply to what was already spent. */
  update(spec: PolicySpec, id: string = this.rule.id): void {
    const holds = spec.algorithm === 'concurrency' || spec.untilDelivered === true
    this.spec = spec
    this.max = spec.max
    this.cost = spec.cost ?? 1
    this.rule = compileRule(id, spec, { holds, shadow: spec.shadow ?? false, queued: this.queue !== undefined })
  }

  get maxHoldMs(): number {
    return this.spec.maxHold ?? DEFAULT_MAX_HOLD_MS
  }

  stats(): PolicyStats {
    const { allowed, shadowRefused, active } = this
    const refused = Object.values(this.refusals).reduce((sum, count) => sum + count)
    return { allowed, refused, shadowRefused, queued: this.queue?.size ?? 0, active }
  }
}
