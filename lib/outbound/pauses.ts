import { Charge } from '../engine/charge.js'
import type { Policy } from '../engine/policy.js'
import { Space } from '../options/key.js'
import type { Store } from '../stores/store.js'

const MOST_PAUSED_KEYS = 1000

/** In one process, a store on which nothing was ever paused need not be asked about pauses. */
const pausedStores = new WeakSet<Store>()

/** Calls without a key share a partition that no key can name. */
export function spaceOf(key: string | undefined): Space {
  return key === undefined ? Space.user : Space.custom
}

/** A throttle's pauses. In the store, they are blocks on a gate: a policy that takes no permits. */
export class Pauses {
  /** How many this process has started. */
  count = 0
  readonly #gate: Policy
  readonly #lastOf = new Map<string | undefined, number>()
  #lastOfAll = 0

  constructor(gate: Policy) {
    this.#gate = gate
  }

  /** Pauses one key, the calls without a key, or all. */
  start(durationMs: number, key: string | undefined, all: boolean): Promise<void> {
    const { ledger, name } = this.#gate
    this.count++
    if (all || this.#lastOf.size >= MOST_PAUSED_KEYS) {
      this.#lastOf.clear()
      this.#lastOfAll = this.count
    }
    this.#lastOf.set(key, this.count)
    pausedStores.add(ledger.store)
    ledger.metrics?.paused(name, durationMs)
    return ledger.command(this.#charge(key, all), 'block', durationMs)
  }

  /** Adds the charges that a pause refuses. */
  guard(charges: Charge[], key: string | undefined): Charge[] {
    const { store } = this.#gate.ledger
    if (store.shared || pausedStores.has(store)) charges.push(this.#charge(key, false), this.#charge(undefined, true))
    return charges
  }

  /** For a pause that the store's answer was too early to show. `count` is from when the store was asked. */
  hasStartedSince(count: number, key: string | undefined): boolean {
    return count !== this.count && count < (this.#lastOf.get(key) ?? this.#lastOfAll)
  }

  #charge(key: string | undefined, all: boolean): Charge {
    return new Charge(this.#gate, all ? Space.everyone : spaceOf(key), key ?? '', 1, 0)
  }
}
