import type { Question, Result } from '../algorithms/operation.js'
import { InvalidOption, NotSynchronous } from '../options/errors.js'
import type { Digest, PartitionKey } from '../options/key.js'
import { ADAPTIVE_HINTS, readRate } from '../options/limit.js'
import type { AcquireOptions } from '../options/schemas.js'
import * as schemas from '../options/schemas.js'
import { type Clean, readAmount, validate } from '../options/validate.js'
import { andThen, ignore, type MaybePromise } from '../support/maybe-promise.js'
import { acquire } from './acquire.js'
import { admit } from './admit.js'
import { chargesOf, peek, record } from './ask.js'
import { behindWaiters, type Call, newcomer, nextArrival, renew } from './call.js'
import type { Charges, Claims } from './charge.js'
import { type LimiterControl, type Locate, PolicyControl } from './control/policy-control.js'
import { ChargedLease, type Decision, type Lease } from './lease.js'
import type { Policy, PolicyStats } from './policy.js'

/** One policy, without HTTP. */
export interface Limiter<Key = string | number | Digest> extends LimiterControl<Key> {
  /** Waits in the policy's queue, if any. A refusal is a value; an abort rejects with the signal's reason. */
  acquire(key: Key, options?: AcquireOptions): Promise<Lease<Key>>
  /** Never waits. Memory store only. */
  acquireSync(key: Key, cost?: number): Lease<Key>
  /** What `acquire` would answer without waiting. Spends nothing. */
  peek(key: Key, options?: Omit<AcquireOptions, 'signal' | 'maxWait' | 'weight'>): Promise<Decision<Key>>
  stats(): PolicyStats
  /** Refuses the waiters. Leases can still be released. */
  close(): Promise<void>
}

export class PolicyLimiter extends PolicyControl implements Limiter<PartitionKey> {
  readonly #ownsEngine: boolean

  constructor(policy: Policy, place: string, locate: Locate, ownsEngine: boolean) {
    super(policy, place, locate)
    this.#ownsEngine = ownsEngine
  }

  acquire(key: unknown, options?: AcquireOptions): Promise<Lease> {
    try {
      const isPlain = options === undefined && this.policy.queue === undefined && !this.policy.engine.control.loading
      const lease = isPlain ? this.#take(this.#claims(key, undefined, undefined)) : this.#acquire(key, options)
      return lease instanceof Promise ? lease : promiseOf(lease)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  acquireSync(key: unknown, cost?: number): Lease {
    const { engine, queue, pool } = this.policy
    if (pool !== undefined) return this.#admit(key, { cost, maxWait: 0 }) as Lease
    if (engine.store.shared) throw new NotSynchronous(this.place)
    const claims = this.#claims(key, cost, undefined)
    const lease = this.#take(queue === undefined ? claims : behindWaiters(claims, newcomer()))
    if (!(lease instanceof Promise)) return lease
    lease.then((late) => late.refund(), ignore)
    throw new NotSynchronous(this.place)
  }

  async peek(key: unknown, options: AcquireOptions = {}): Promise<Decision> {
    const clean = validate(schemas.acquire, options, this.place)
    const { loading } = this.policy.engine.control
    if (loading !== undefined) await loading
    return { ...ChargedLease.of(await peek(behindWaiters(this.#claims(key, clean.cost, clean), newcomer()))) }
  }

  stats(): PolicyStats {
    return this.policy.stats()
  }

  async close(): Promise<void> {
    const { engine, queue } = this.policy
    this.isClosed = true
    queue?.close()
    await (this.#ownsEngine ? engine.close() : engine.flush())
  }

  #take(claims: Claims): MaybePromise<Lease> {
    return this.policy.engine.ask({ kind: 'take', claims }, leaseFromResults)
  }

  #acquire(key: unknown, options: AcquireOptions = {}): MaybePromise<Lease> {
    if (this.policy.pool !== undefined) return this.#admit(key, options)
    const clean = validate(schemas.acquire, options, this.place)
    const { loading } = this.policy.engine.control
    const { cost, signal, maxWait } = clean
    const claims = this.#claims(key, cost, clean)
    signal?.throwIfAborted()
    if (loading === undefined && signal === undefined && this.policy.queue === undefined) return this.#take(claims)
    const call = { priority: 0, arrival: nextArrival(), maxWaitMs: maxWait, signal }
    // A limiter that is closed meanwhile still answers a call that it has accepted.
    if (loading !== undefined) return loading.then(() => andThen(acquire(renew(claims, call), call), leaseOf))
    return andThen(acquire(claims, call), leaseOf)
  }

  /** It reads the overrides without waiting for them, as an adaptive policy must work whatever the store does. */
  #admit(callerKey: unknown, options: AcquireOptions): MaybePromise<Lease> {
    this.assertOpen()
    // The getter starts loading the overrides.
    void this.policy.engine.control.loading
    const { weight, signal, maxWait } = validate(schemas.admit, options, this.place, ADAPTIVE_HINTS)
    const { space, key } = this.locate(callerKey)
    signal?.throwIfAborted()
    const callOf = (): Call => ({ priority: 0, arrival: nextArrival(), signal })
    return andThen(admit(this.policy.weightedClaim(space, key, weight), callOf, maxWait), leaseOf)
  }

  #claims(callerKey: unknown, cost: unknown, own: Clean<AcquireOptions> | undefined): Claims {
    this.assertOpen()
    const policy = this.policy
    const hasRate = own?.timeWindow !== undefined || own?.refill !== undefined
    if (policy.max === undefined || policy.spec.byCall !== undefined) this.#requireOwn(own)
    const rate = hasRate
      ? readRate({ timeWindow: own.timeWindow, refill: own.refill }, policy.spec, this.place)
      : undefined
    const { space, key } = this.locate(callerKey)
    return [policy.claim(space, key, cost === undefined ? cost : readAmount(cost, this.place, 'cost'), own?.max, rate)]
  }

  #requireOwn(own: Clean<AcquireOptions> | undefined): void {
    const { max, spec } = this.policy
    const lacksMax = max === undefined && own?.max === undefined
    const missing = lacksMax ? 'max' : spec.byCall?.find((name) => own?.[name] === undefined)
    if (missing === undefined) return
    throw new InvalidOption(
      this.place,
      `its ${missing} is a function of the request, so pass { ${missing} } to acquire or peek`
    )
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
  const { policy } = claim
  policy.allowed++
  policy.engine.callers?.count(policy.name, claim, false)
  return new ChargedLease(claim, result, undefined, undefined)
}

function leaseOf(charges: Charges): Lease {
  record(charges)
  // A call that is no request has no outcome to wait for.
  if (charges[0]!.policy.blocksOn === 'outcome') charges[0]!.release()
  return ChargedLease.of(charges)
}
