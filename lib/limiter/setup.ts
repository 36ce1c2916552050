import { memoryStore } from '../stores/memory/memory-store.js'
import type { Store } from '../stores/store.js'
import { InvalidOption } from '../support/errors.js'
import { Ledger } from './ledger.js'
import { type Meter, Metrics } from './metrics.js'
import { Policy, type PolicySpec } from './policy.js'
import { type QueueOptions, WaitQueue } from './wait-queue.js'

export interface Services {
  /** Where counters live. Default: this process's memory. */
  store?: Store
  /** An OpenTelemetry meter. */
  meter?: Meter
}

let unnamed = 0

/** Takes validated options. */
export function createLedger(options: { store?: object; meter?: object }): Ledger {
  const { store = memoryStore(), meter } = options as Services
  return new Ledger(store, meter && new Metrics(meter, store))
}

export function createPolicy(
  ledger: Ledger,
  name: string,
  id: string,
  spec: PolicySpec & { queue?: QueueOptions }
): Policy {
  const policy = new Policy(name, id, spec, spec.queue && new WaitQueue(ledger, name, spec.queue))
  ledger.names.add(name)
  ledger.metrics?.policies.add(policy)
  if (policy.queue) ledger.metrics?.queues.add(policy.queue)
  return policy
}

/** The names that make up a rule's id. Unnamed limits never share counters. */
export function namesOf(name: string | undefined, store: Store, place: string): string[] {
  if (name !== undefined) return [name]
  if (store.shared) throw new InvalidOption(place, 'name is required on a shared store, where it names the counters')
  return ['', String(++unnamed)]
}
