import type { Static } from 'typebox'
import { ruleId } from '../algorithms/rule.js'
import { Closed, InvalidOption, NotSynchronous } from '../options/errors.js'
import { readKey, Space } from '../options/key.js'
import { validateLimit } from '../options/limit.js'
import type { AcquireOptions, AlgorithmOptions, LimiterChanges } from '../options/schemas.js'
import * as schemas from '../options/schemas.js'
import { isRecord, readAmount, validate } from '../options/validate.js'
import { andThen } from '../support/maybe-promise.js'
import { admit } from './admit.js'
import { Charge, type Charges } from './charge.js'
import { ChargedLease, type Decision, type Lease } from './lease.js'
import { type Backends, Ledger } from './ledger.js'
import { Policy, type PolicyStats } from './policy.js'
import { markAhead, nextOrder } from './ticket.js'

export type LimiterOptions = AlgorithmOptions & Omit<Static<typeof schemas.limiter>, keyof Backends> & Backends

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

export function createLimiter(options: LimiterOptions): Limiter {
  const place = isRecord(options) && typeof options.name === 'string' ? `limiter '${options.name}'` : 'createLimiter'
  const spec = validateLimit(schemas.limiter, options, place)
  if (spec.maxHold !== undefined) {
    throw new InvalidOption(
      place,
      'maxHold is for routes, where it counts from the response. Release the lease yourself'
    )
  }
  const ledger = new Ledger(spec)
  const id = ruleId(ledger.pathOf(spec.name, place), spec)
  const policy = new Policy(ledger, spec.name ?? 'default', id, spec)
  const locate: Locate = (key, max, cost) => new Charge(policy, Space.custom, readKey(key, place, 'the key'), max, cost)
  return new PolicyLimiter(policy, place, locate, () => ledger.metrics?.close())
}

/** Checks a caller's key, and makes the charge for its partition. */
export type Locate = (key: unknown, max: number, cost: number) => Charge

export class PolicyLimiter implements Limiter<unknown> {
  readonly #ledger: Ledger
  readonly #policy: Policy
  readonly #place: string
  readonly #locate: Locate
  readonly #onClose: (() => void) | undefined
  #closed = false

  constructor(policy: Policy, place: string, locate: Locate, onClose?: () => void) {
    this.#ledger = policy.ledger
    this.#policy = policy
    this.#place = place
    this.#locate = locate
    this.#onClose = onClose
  }

  acquire(key: unknown, options?: AcquireOptions): Promise<Lease> {
    try {
      if (options === undefined && !this.#ledger.store.shared && this.#policy.queue === undefined) {
        return promiseOf(this.acquireSync(key))
      }
      return this.#acquire(key, options)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  acquireSync(key: unknown, cost?: number): Lease {
    if (this.#ledger.store.shared) throw new NotSynchronous(this.#place)
    const charges = [this.#charge(key, cost, undefined)]
    if (this.#policy.queue !== undefined) markAhead(charges, { order: nextOrder() })
    return leaseOf(this.#ledger.takeNow(charges))
  }

  async peek(key: unknown, options: Pick<AcquireOptions, 'cost' | 'max'> = {}): Promise<Decision> {
    const { cost, max } = validate(schemas.acquire, options, this.#place)
    const charges = [this.#charge(key, cost, max)]
    markAhead(charges, { order: Infinity })
    return this.#ledger.peek(charges, () => ({ ...new ChargedLease(charges) }))
  }

  async reset(key: unknown): Promise<void> {
    await this.#ledger.command(this.#charge(key, 0, 1), 'reset', 0)
  }

  async block(key: unknown, duration: number | string): Promise<void> {
    const durationMs = validate(schemas.duration, { duration }, this.#place).duration
    await this.#ledger.command(this.#charge(key, 0, 1), 'block', durationMs)
  }

  update(changes: LimiterChanges): void {
    this.#assertOpen()
    const policy = this.#policy
    const { algorithm, calendar } = policy.rule
    const clean = validate(schemas.update, changes, this.#place)
    if (clean.refill !== undefined && algorithm !== 'token-bucket') {
      throw new InvalidOption(this.#place, "refill belongs to algorithm: 'token-bucket'")
    }
    if (clean.timeWindow !== undefined && (algorithm === 'concurrency' || calendar !== undefined)) {
      throw new InvalidOption(this.#place, 'timeWindow cannot be updated on a concurrency or calendar policy')
    }
    policy.update({ ...policy.spec, ...clean })
    policy.queue?.revise()
  }

  stats(): PolicyStats {
    return this.#policy.stats()
  }

  async close(): Promise<void> {
    this.#closed = true
    this.#policy.queue?.close()
    this.#onClose?.()
    await this.#ledger.flush()
  }

  #acquire(key: unknown, options: AcquireOptions | undefined): Promise<Lease> {
    const clean = options === undefined ? undefined : validate(schemas.acquire, options, this.#place)
    const charges = [this.#charge(key, clean?.cost, clean?.max)]
    const signal = clean?.signal
    signal?.throwIfAborted()
    const lease =
      signal === undefined && this.#policy.queue === undefined
        ? this.#ledger.take(charges, leaseOf)
        : andThen(admit(charges, { order: nextOrder(), maxWaitMs: clean?.maxWait, signal }), leaseOf)
    return lease instanceof Promise ? lease : promiseOf(lease)
  }

  #charge(key: unknown, cost: unknown, ownMax: number | undefined): Charge {
    this.#assertOpen()
    const max = ownMax ?? this.#policy.max
    if (max === undefined) {
      throw new InvalidOption(this.#place, 'its max is a function of the request, so pass { max } to acquire or peek')
    }
    const charge = this.#locate(
      key,
      max,
      cost === undefined ? this.#policy.cost : readAmount(cost, this.#place, 'cost')
    )
    charge.keepsMax = ownMax !== undefined
    return charge
  }

  #assertOpen(): void {
    if (this.#closed) throw new Closed(this.#place)
  }
}

/** Reading a field shows V8 the lease's shape. Otherwise the search for a `then` is a sixth of `acquire`. */
function promiseOf(lease: Lease): Promise<Lease> {
  void lease.allowed
  return Promise.resolve(lease)
}

function leaseOf(charges: Charges): Lease {
  charges[0]!.policy.ledger.record(charges)
  return new ChargedLease(charges)
}
