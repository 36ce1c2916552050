import { AsyncLocalStorage } from 'node:async_hooks'
import { type Call, nextArrival } from '../engine/call.js'
import type { Claims } from '../engine/charge.js'
import type { Lease } from '../engine/lease.js'
import type { Clean } from '../options/validate.js'
import { andThen, both, ignore } from '../support/maybe-promise.js'
import { Timer } from '../support/timers.js'
import type { Cost, Limits } from './limits.js'
import { discard } from './pushback.js'
import type { CallOptions } from './schemas.js'

/** What `fetch` and `consume` add to a plain call. */
export interface JobHooks {
  retries?: number
  /** It waits even if the queue is full. */
  isReturning?: boolean
  /** What goes on at the provider after the attempt has returned, such as sending the body. */
  tail?(): Promise<void> | undefined
}

/** One attempt of a job, as the calls inside it see it. */
export class Running {
  readonly job: Job
  /** The attempt, of any throttle, that this one is inside. */
  parent: Running | undefined
  isOver = false
  /** A call inside it was throttled, and has had its retries. */
  hasRetriedInside = false
  /** The unfinished calls inside it. The first has the use of its concurrency permits. */
  #inside: Set<Job> | undefined
  #onEmpty = ignore

  constructor(job: Job) {
    this.job = job
    this.parent = findRunning(() => true)
    runningCount++
  }

  end(): void {
    this.isOver = true
    if (--runningCount === 0 && !idleTimer.running) idleTimer.start(IDLE_MS)
    // Attempts that each start the next would otherwise form a chain that is never collected.
    while (this.parent?.isOver) this.parent = this.parent.parent
  }

  lendsTo(job: Job): boolean {
    return this.#inside?.values().next().value === job
  }

  enter(job: Job): void {
    this.#inside ??= new Set()
    this.#inside.add(job)
  }

  leave(job: Job): void {
    this.#inside!.delete(job)
    const [next] = this.#inside!
    if (next === undefined) this.#onEmpty()
    else next.wake()
  }

  /** Its permits last as long as the calls inside it, awaited or not. */
  untilEmpty(): Promise<void> | undefined {
    if (!this.#inside?.size) return undefined
    return new Promise((resolve) => {
      this.#onEmpty = resolve
    })
  }
}

const IDLE_MS = 1000
const running = new AsyncLocalStorage<Running>()
let runningCount = 0
/** Before Node 24, a storage that is in use slows every promise of the process. */
const idleTimer = new Timer(() => runningCount === 0 && running.disable())

/** The innermost such attempt that the present code is part of. */
function findRunning(fits: (attempt: Running) => boolean): Running | undefined {
  let attempt = running.getStore()
  while (attempt !== undefined && (attempt.isOver || !fits(attempt))) attempt = attempt.parent
  return attempt
}

export function outerAttempt(limits: Limits): Running | undefined {
  return findRunning(({ job }) => job.limits === limits)
}

/**
 * Above all that a user can give, and above the outer call's. Whoever is in the queue, at the outer call's depth or
 * less, may be waiting for its permit. To wait behind them would be a deadlock.
 */
function priorityInside(outer: Job): number {
  return 2 * Math.max(outer.priority, Number.MAX_SAFE_INTEGER)
}

/** A call through a throttle, over all its attempts. */
export class Job implements Call {
  readonly arrival = nextArrival()
  priority: number
  readonly maxWaitMs: number | undefined
  readonly signal: AbortSignal | undefined
  isReturning: boolean
  readonly hooks: JobHooks
  readonly limits: Limits
  readonly key: string | undefined
  /** The attempt on the same throttle that it runs inside. */
  outer: Running | undefined = undefined
  /** The end of the calls that its last attempt left running. */
  innerCalls: Promise<void> | undefined = undefined
  attempt = 0
  /** The count of pauses when the store was last asked. */
  pausesSeen = 0
  /** The provider's last refusal. Its body stays readable until the job has to wait, or runs again. */
  throttledBy: unknown = undefined
  readonly #work: (lease: Lease) => unknown
  readonly cost: Cost

  constructor(
    limits: Limits,
    key: string | undefined,
    work: (lease: Lease) => unknown,
    options: Clean<CallOptions>,
    hooks: JobHooks
  ) {
    this.cost = limits.readCost(options.cost)
    this.#work = work
    this.priority = options.priority ?? 0
    this.isReturning = hooks.isReturning ?? false
    this.maxWaitMs = options.maxWait
    this.signal = options.signal
    this.hooks = hooks
    this.limits = limits
    this.key = key
  }

  enter(outer: Running): void {
    this.outer = outer
    this.isReturning = true
    if (this.limits.hasConcurrency) this.priority = priorityInside(outer.job)
    outer.enter(this)
  }

  /** It passes the outer call's permits on only when all that runs under them has ended. */
  leave(): void {
    const { outer } = this
    if (outer === undefined) return
    this.outer = undefined
    const tail = this.limits.hasConcurrency ? both(this.hooks.tail?.(), this.innerCalls) : undefined
    andThen(tail, () => outer.leave(this))
  }

  /** The calls inside one attempt get its permits in order, so each must stay ahead of the next. */
  get keepsArrival(): boolean {
    return this.outer !== undefined
  }

  renew(): Claims {
    this.pausesSeen = this.limits.pauses.count
    return this.limits.claims(this.key, this.cost, this.outer?.lendsTo(this) ? this.outer.job : undefined)
  }

  surrender(): Claims {
    this.discardRefusal()
    return []
  }

  /** The outer call's permits have passed to it. */
  wake(): void {
    for (const claim of this.renew()) if (claim.policy.isConcurrency) claim.policy.wake(claim)
  }

  run(attempt: Running, lease: Lease): unknown {
    this.discardRefusal()
    return running.run(attempt, this.#work, lease)
  }

  discardRefusal(): void {
    if (this.throttledBy !== undefined) discard(this.throttledBy)
    this.throttledBy = undefined
  }
}
