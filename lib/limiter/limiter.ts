import type { Static } from 'typebox'
import { readKey, Space } from '../policy/key.js'
import { ruleId, validateLimit } from '../policy/rule.js'
import type { AcquireOptions, AlgorithmOptions, LimiterChanges } from '../policy/schemas.js'
import * as schemas from '../policy/schemas.js'
import { type Clean, isRecord, readAmount, validate } from '../policy/validate.js'
import { Closed, InvalidOption, NotSynchronous } from '../support/errors.js'
import { andThen, type MaybePromise } from '../support/maybe-promise.js'
import { admit } from './admit.js'
import { Charge } from './charge.js'
import { ChargedLease, type Decision, type Lease } from './lease.js'
import type { Ledger } from './ledger.js'
import type { Policy, PolicyStats } from './policy.js'
import { createLedger, createPolicy, namesOf, type Services } from './setup.js'
import { markAhead, nextOrder } from './ticket.js'

export type LimiterOptions = AlgorithmOptions & Omit<Static<typeof schemas.limiter>, keyof Services> & Services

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
  const ledger = createLedger(spec)
  const id = ruleId(namesOf(spec.name, ledger.store, place), spec)
  const policy = createPolicy(ledger, spec.name ?? 'default', id, spec)
  const locate: Locate = (key, max, cost) => new Charge(policy, Space.custom, readKey(key, place, 'the key'), max, cost)
  return new PolicyLimiter(ledger, policy, place, locate, () => ledger.metrics?.close())
}

const NO_OPTIONS: Clean<AcquireOptions> = {}

/** Checks a caller's key, and makes the charge for its partition. */
export type Locate = (key: unknown, max: number, cost: number) => Charge

export class PolicyLimiter implements Limiter<unknown> {
  readonly #ledger: Ledger
  readonly #policy: Policy
  readonly #place: string
  readonly #locate: Locate
  readonly #onClose: (() => void) | undefined
  #closed = false

  constructor(ledger: Ledger, policy: Policy, place: string, locate: Locate, onClose?: () => void) {
    this.#ledger = ledger
    this.#policy = policy
    this.#place = place
    this.#locate = locate
    this.#onClose = onClose
  }

  acquire(key: unknown, options?: AcquireOptions): Promise<Lease> {
    try {
      const { cost, max, signal, maxWait } =
        options === undefined ? NO_OPTIONS : validate(schemas.acquire, options, this.#place)
      const charges = [this.#charge(key, cost, max)]
      if (signal === undefined && this.#policy.queue === undefined)
        return Promise.resolve(this.#ledger.take(charges, this.#lease))
      return Promise.resolve(this.#admit(charges, max, maxWait, signal))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  acquireSync(key: unknown, cost?: number): Lease {
    if (this.#ledger.store.shared) throw new NotSynchronous(this.#place)
    const charges = [this.#charge(key, cost, undefined)]
    if (this.#policy.queue === undefined) return this.#ledger.take(charges, this.#lease) as Lease
    return this.#lease(admit(this.#ledger, charges, { order: nextOrder(), maxWaitMs: 0 }) as Charge[])
  }

  async peek(key: unknown, options: Pick<AcquireOptions, 'cost' | 'max'> = {}): Promise<Decision> {
    const { cost, max } = validate(schemas.acquire, options, this.#place)
    const charges = [this.#charge(key, cost, max)]
    markAhead(charges, { order: Infinity })
    return this.#ledger.peek(charges, () => ({ ...new ChargedLease(this.#ledger, charges) }))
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

  readonly #lease = (charges: readonly Charge[]): Lease => {
    this.#ledger.record(charges)
    return new ChargedLease(this.#ledger, charges)
  }

  #admit(
    charges: Charge[],
    max: number | undefined,
    maxWaitMs: number | undefined,
    signal: AbortSignal | undefined
  ): MaybePromise<Lease> {
    signal?.throwIfAborted()
    const { policy, space, key, cost } = charges[0]!
    const renew = max === undefined ? undefined : (): Charge[] => [new Charge(policy, space, key, max, cost)]
    return andThen(admit(this.#ledger, charges, { order: nextOrder(), maxWaitMs, signal, renew }), this.#lease)
  }

  #charge(key: unknown, cost: unknown, max: number | undefined = this.#policy.max): Charge {
    this.#assertOpen()
    if (max === undefined) {
      throw new InvalidOption(this.#place, 'its max is a function of the request, so pass { max } to acquire or peek')
    }
    return this.#locate(key, max, cost === undefined ? this.#policy.cost : readAmount(cost, this.#place, 'cost'))
  }

  #assertOpen(): void {
    if (this.#closed) throw new Closed(this.#place)
  }
}
