import type { Question, Result } from '../algorithms/operation.js'
import { Closed, InvalidOption, NotSynchronous } from '../options/errors.js'
import type { Space } from '../options/key.js'
import type { AcquireOptions, LimiterChanges } from '../options/schemas.js'
import * as schemas from '../options/schemas.js'
import { readAmount, validate } from '../options/validate.js'
import { andThen, ignore, type MaybePromise } from '../support/maybe-promise.js'
import { acquire } from './acquire.js'
import { chargesOf, peek, record } from './ask.js'
import { behindWaiters, newcomer, nextArrival } from './call.js'
import type { Charges, Claims } from './charge.js'
import { ChargedLease, type Decision, type Lease } from './lease.js'
import type { Policy, PolicyStats } from './policy.js'

/** One policy, without HTTP. */
export interface Limiter<Key = string | number> {
  /** Waits in the policy's queue, if any. A refusal is a value; an abort rejects with the signal's reason. */
  acquire(key: Key, options?: AcquireOptions): Promise<Lease>
  /** Never waits. Memory store only. */
  acquireSync(key: Key, cost?: number): Lease
  /** What `acquire` would answer without waiting. Spends nothing. */
  peek(key: Key, options?: Pick<AcquireOptions, 'cost' | 'max'>): Promise<Decision>
  /** Forgets the partition's charges, permits and block. */
  reset(key: Key): Promise<void>
  block(key: Key, duration: number | string): Promise<void>
  /** Changes `max` or the rate in this process. Waiters see it at once. */
  update(changes: LimiterChanges): void
  stats(): PolicyStats
  /** Refuses the waiters. Leases can still be released. */
  close(): Promise<void>
}

/** Checks a caller's key, and names its partition. */
export type Locate = (key: unknown) => { space: Space; key: string }

export class PolicyLimiter implements Limiter<unknown> {
  readonly #policy: Policy
  readonly #place: string
  readonly #locate: Locate
  readonly #ownsEngine: boolean
  #isClosed = false

  constructor(policy: Policy, place: string, locate: Locate, ownsEngine: boolean) {
    this.#policy = policy
    this.#place = place
    this.#locate = locate
    this.#ownsEngine = ownsEngine
  }

  acquire(key: unknown, options?: AcquireOptions): Promise<Lease> {
    try {
      const isPlain = options === undefined && this.#policy.queue === undefined
      const lease = isPlain ? this.#take(this.#claims(key, undefined, undefined)) : this.#acquire(key, options)
      return lease instanceof Promise ? lease : promiseOf(lease)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  acquireSync(key: unknown, cost?: number): Lease {
    const { engine, queue } = this.#policy
    if (engine.store.shared) throw new NotSynchronous(this.#place)
    const claims = this.#claims(key, cost, undefined)
    const lease = this.#take(queue === undefined ? claims : behindWaiters(claims, newcomer()))
    if (!(lease instanceof Promise)) return lease
    lease.then((late) => late.refund(), ignore)
    throw new NotSynchronous(this.#place)
  }

  async peek(key: unknown, options: Pick<AcquireOptions, 'cost' | 'max'> = {}): Promise<Decision> {
    const { cost, max } = validate(schemas.acquire, options, this.#place)
    return { ...ChargedLease.of(await peek(behindWaiters(this.#claims(key, cost, max), newcomer()))) }
  }

  async reset(key: unknown): Promise<void> {
    await this.#command('reset', key, 0)
  }

  async block(key: unknown, duration: number | string): Promise<void> {
    await this.#command('block', key, validate(schemas.duration, { duration }, this.#place).duration)
  }

  update(changes: LimiterChanges): void {
    this.#assertOpen()
    const policy = this.#policy
    const { algorithm, calendar } = policy.rule
    const clean = validate(schemas.update, changes, this.#place)
    if (clean.refill !== undefined && algorithm !== 'token-bucket') {
      throw new InvalidOption(this.#place, "refill belongs to algorithm: 'token-bucket'")
    }
    if (clean.timeWindow !== undefined && (policy.isConcurrency || calendar !== undefined)) {
      throw new InvalidOption(this.#place, 'timeWindow cannot be updated on a concurrency or calendar policy')
    }
    policy.update({ ...policy.spec, ...clean })
    policy.queue?.revise()
  }

  stats(): PolicyStats {
    return this.#policy.stats()
  }

  async close(): Promise<void> {
    const { engine, queue } = this.#policy
    this.#isClosed = true
    queue?.close()
    await (this.#ownsEngine ? engine.close() : engine.flush())
  }

  #take(claims: Claims): MaybePromise<Lease> {
    return this.#policy.engine.ask({ kind: 'take', claims }, leaseFromResults)
  }

  #acquire(key: unknown, options: AcquireOptions | undefined = {}): MaybePromise<Lease> {
    const { cost, max, signal, maxWait } = validate(schemas.acquire, options, this.#place)
    const claims = this.#claims(key, cost, max)
    signal?.throwIfAborted()
    if (signal === undefined && this.#policy.queue === undefined) return this.#take(claims)
    return andThen(acquire(claims, { priority: 0, arrival: nextArrival(), maxWaitMs: maxWait, signal }), leaseOf)
  }

  #claims(callerKey: unknown, cost: unknown, ownMax: number | undefined): Claims {
    this.#assertOpen()
    if (ownMax === undefined && this.#policy.max === undefined) {
      throw new InvalidOption(this.#place, 'its max is a function of the request, so pass { max } to acquire or peek')
    }
    const { space, key } = this.#locate(callerKey)
    return [this.#policy.claim(space, key, cost === undefined ? cost : readAmount(cost, this.#place, 'cost'), ownMax)]
  }

  #command(kind: 'block' | 'reset', callerKey: unknown, durationMs: number): Promise<void> {
    this.#assertOpen()
    const { space, key } = this.#locate(callerKey)
    return this.#policy.command(kind, space, key, durationMs)
  }

  #assertOpen(): void {
    if (this.#isClosed) throw new Closed(this.#place)
  }
}

/** Reading a field shows V8 the lease's shape. Without it, the "10,000 keys" row of the limiter benchmark is a sixth slower. */
function promiseOf(lease: Lease): Promise<Lease> {
  void lease.allowed
  return Promise.resolve(lease)
}

function leaseFromResults(question: Question, results: readonly Result[]): Lease {
  const claim = (question.claims as Claims)[0]!
  const result = results[0]!
  if (result.verdict !== 'allowed' || claim.rule.holds) return leaseOf(chargesOf(question, results))
  claim.policy.allowed++
  return new ChargedLease(claim, result, undefined, undefined)
}

function leaseOf(charges: Charges): Lease {
  record(charges)
  // A call that is no request has no outcome to wait for.
  if (charges[0]!.policy.blocksOn === 'outcome') charges[0]!.release()
  return ChargedLease.of(charges)
}
