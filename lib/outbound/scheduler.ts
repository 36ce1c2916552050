import { acquire } from '../engine/acquire.js'
import { record } from '../engine/ask.js'
import { type Call, nextArrival } from '../engine/call.js'
import type { Charges, Claims } from '../engine/charge.js'
import type { Engine } from '../engine/engine.js'
import type { Reason } from '../engine/events.js'
import { ChargedLease, type Lease } from '../engine/lease.js'
import { Queue } from '../engine/queue/queue.js'
import { CallRefused, type CodedError } from '../options/errors.js'
import { readKey } from '../options/key.js'
import type { Clean } from '../options/validate.js'
import { throwIfAborted } from '../support/abort.js'
import { ignore, isThenable, type MaybePromise } from '../support/maybe-promise.js'
import { Deliveries, type Delivery } from './deliveries.js'
import { type Cost, Limits } from './limits.js'
import { readPushback } from './pushback.js'
import type { CallOptions, NamedThrottleOptions } from './schemas.js'

export interface ThrottleStats {
  /** Attempts that were started. */
  allowed: number
  refused: number
  queued: number
  /** Calls that are running now. */
  active: number
  /** Attempts that the provider throttled. */
  throttled: number
}

export interface CallRefusedError extends CodedError {
  reason: Reason
  retryAfterMs: number | undefined
}

/** What `fetch` and `consume` add to a plain call. */
export interface CallHooks {
  retries?: number
  /** It waits even if the queue is full. */
  isReturning?: boolean
  /** The result of an attempt that will be retried. */
  discard?(result: unknown): void
  /** What goes on at the provider after the attempt has returned, such as sending the body. */
  tail?(): Promise<void> | undefined
}

const EXPLANATIONS: Partial<Record<Reason, string>> = {
  'queue-full': 'no permit is free and the queue has no room',
  'queue-timeout': 'it could not start within maxWait',
  'store-unavailable': 'the shared store is down',
  closed: 'the throttle was closed'
}

const DEFAULT_MAX_PAUSE_MS = 3_600_000
const NO_HOOKS: CallHooks = {}

class Job implements Call {
  readonly arrival = nextArrival()
  readonly priority: number
  readonly maxWaitMs: number | undefined
  readonly signal: AbortSignal | undefined
  isReturning: boolean
  readonly run: (lease: Lease) => unknown
  readonly hooks: CallHooks
  readonly key: string | undefined
  private readonly limits: Limits
  private readonly cost: Cost
  attempt = 0
  /** The count of pauses when the store was last asked. */
  pausesSeen = 0

  constructor(scheduler: Scheduler, run: (lease: Lease) => unknown, options: Clean<CallOptions>, hooks: CallHooks) {
    this.priority = options.priority ?? 0
    this.maxWaitMs = options.maxWait
    this.signal = options.signal
    this.isReturning = hooks.isReturning ?? false
    this.run = run
    this.hooks = hooks
    this.key = scheduler.readKey(options.key)
    this.limits = scheduler.limits
    this.cost = scheduler.limits.readCost(options.cost)
  }

  renew(): Claims {
    this.pausesSeen = this.limits.pauses.count
    return this.limits.claims(this.key, this.cost)
  }
}

/** Takes one call through its attempts: wait, run, hear the provider out, and perhaps go round again. */
export class Scheduler {
  readonly place: string
  readonly queue: Queue
  readonly limits: Limits
  /** Called when the last unfinished call ends. */
  onIdle: () => void = ignore
  unfinished = 0
  readonly #options: Clean<NamedThrottleOptions>
  readonly #deliveries: Deliveries
  readonly #tallies = { allowed: 0, refused: 0, active: 0, throttled: 0 }

  constructor(engine: Engine, name: string, names: readonly string[], options: Clean<NamedThrottleOptions>) {
    this.place = `throttle '${name}'`
    this.#options = options
    this.queue = new Queue(engine, {
      name,
      owner: 'throttle',
      limit: options.queue?.limit ?? 10_000,
      unit: 'calls',
      order: 'oldest-first',
      maxWaitMs: options.queue?.maxWait ?? Infinity,
      waitsOut: ({ reason }) => reason !== 'too-costly'
    })
    this.limits = new Limits(this.queue, names, this.place, options.spread ?? false)
    this.limits.define(options.limits)
    this.#deliveries = new Deliveries(options.deliveryTime ?? 250)
  }

  /** Throws on bad options. Every later failure is a rejection. */
  submit(run: (lease: Lease) => unknown, options: Clean<CallOptions>, hooks: CallHooks = NO_HOOKS): Promise<unknown> {
    const call = new Job(this, run, options, hooks)
    this.unfinished++
    return Promise.resolve(this.#attempt(call))
  }

  readKey(key: unknown): string | undefined {
    return key === undefined ? undefined : readKey(key, this.place, 'key')
  }

  stats(): ThrottleStats {
    return { ...this.#tallies, queued: this.queue.size }
  }

  #attempt(call: Job): unknown {
    let answer: MaybePromise<Charges>
    try {
      throwIfAborted(call.signal)
      answer = acquire(call.renew(), call)
    } catch (error) {
      return this.#finish(error, true)
    }
    if (!(answer instanceof Promise)) return this.#start(call, answer)
    return answer.then(
      (charges) => this.#start(call, charges),
      (reason: unknown) => this.#finish(reason, true)
    )
  }

  #start(call: Job, charges: Charges): unknown {
    const lease = ChargedLease.of(charges)
    if (!lease.allowed) return this.#refuse(lease, charges)
    // A pause or an abort came while the permits were on their way.
    if (this.limits.pauses.hasStartedSince(call.pausesSeen, call.key) || call.signal?.aborted) {
      lease.refund()
      call.isReturning ||= this.queue.settings.limit > 0
      return this.#attempt(call)
    }
    this.#tallies.allowed++
    this.#tallies.active++
    const delivery = this.#deliveries.begin(charges)
    let result: unknown
    try {
      result = call.run(lease)
    } catch (error) {
      return this.#end(call, delivery, error, true)
    }
    if (!isThenable(result)) return this.#end(call, delivery, result, false)
    return Promise.resolve(result).then(
      (value) => this.#end(call, delivery, value, false),
      (error: unknown) => this.#end(call, delivery, error, true)
    )
  }

  #end(call: Job, delivery: Delivery, outcome: unknown, isError: boolean): unknown {
    const { isThrottled } = this.#options
    if (isThrottled === undefined) return this.#conclude(call, delivery, outcome, isError, undefined)
    return new Promise<boolean | undefined>((resolve) => resolve(isThrottled(outcome))).then(
      (verdict) => this.#conclude(call, delivery, outcome, isError, verdict),
      // A predicate written for results often trips over an error, which is then judged by its status.
      (error: unknown) => this.#conclude(call, delivery, isError ? outcome : error, true, undefined)
    )
  }

  #conclude(call: Job, delivery: Delivery, outcome: unknown, isError: boolean, verdict: boolean | undefined): unknown {
    const pushback = readPushback(outcome, isError, verdict, call.attempt)
    // The pause goes first, so that the permits freed next start nothing.
    if (pushback !== undefined && pushback.pauseMs > 0) {
      const pauseMs = Math.min(Math.ceil(pushback.pauseMs) + 1, this.#options.maxPause ?? DEFAULT_MAX_PAUSE_MS)
      this.limits.pauses.start(pauseMs, call.key, false).catch(ignore)
    }
    this.#tallies.active--
    this.#deliveries.end(delivery, call.hooks.tail?.())
    if (!pushback?.isThrottled) return this.#finish(outcome, isError)

    this.#tallies.throttled++
    if (call.attempt >= (call.hooks.retries ?? this.#options.retries ?? 3)) return this.#finish(outcome, isError)
    if (!isError) call.hooks.discard?.(outcome)
    call.attempt++
    call.isReturning ||= this.queue.settings.limit > 0
    return Promise.resolve().then(() => this.#attempt(call))
  }

  #refuse({ reason, retryAfterMs, policy }: Lease, charges: Charges): unknown {
    this.#tallies.refused++
    record(charges)
    const explanation = reason === 'too-costly' ? `its cost is above the max of ${policy}` : EXPLANATIONS[reason!]
    const error = new CallRefused(this.place, reason, explanation ?? 'no permit is free and maxWait is 0')
    return this.#finish(Object.assign(error, { reason, retryAfterMs }), true)
  }

  #finish(outcome: unknown, isError: boolean): unknown {
    if (--this.unfinished === 0) this.onIdle()
    return isError ? Promise.reject(outcome) : outcome
  }
}
