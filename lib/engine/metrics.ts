import type { Unsubscribe } from '../support/shared-listener.js'
import { monotonicMs } from '../support/timers.js'
import type { Charge } from './charge.js'
import type { Ledger } from './ledger.js'
import type { Policy } from './policy.js'
import type { WaitQueue } from './wait-queue.js'

type Attributes = Record<string, string>
type Observe = (value: number, attributes?: Attributes) => void
type ObservableCallback = (result: { observe: Observe }) => void

interface InstrumentOptions {
  description: string
  unit: string
  advice?: { explicitBucketBoundaries: number[] }
}
interface Histogram {
  record(value: number, attributes?: Attributes): void
}
interface Observable {
  addCallback(callback: ObservableCallback): void
  removeCallback(callback: ObservableCallback): void
}

/** The part of an OpenTelemetry `Meter` that we use, spelled out so that the API package stays optional. */
export interface Meter {
  createHistogram(name: string, options?: InstrumentOptions): Histogram
  createObservableCounter(name: string, options?: InstrumentOptions): Observable
  createObservableUpDownCounter(name: string, options?: InstrumentOptions): Observable
}

const SECONDS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300]

/** Counts are read from the tallies when the meter collects, so a plain request pays nothing for them. */
export class Metrics {
  readonly #policies: readonly Policy[]
  readonly #meter: Meter
  readonly #stops: Unsubscribe[] = []
  readonly #leaseDuration: Histogram
  readonly #timeInQueue: Histogram
  readonly #storeDuration: Histogram
  readonly #outboundWait: Histogram
  readonly #outboundPause: Histogram
  #storeErrors = 0
  #isStoreDown = false

  constructor(meter: Meter, { store, policies, queues }: Ledger) {
    this.#policies = policies
    this.#meter = meter
    this.#leaseDuration = this.#histogram('lease.duration', 'How long concurrency permits were held')
    this.#timeInQueue = this.#histogram('time_in_queue', 'How long requests waited in a queue')
    this.#storeDuration = this.#histogram('store.duration', 'How long the shared store took to decide')
    this.#outboundWait = this.#histogram('outbound.wait', 'How long outbound calls waited')
    this.#outboundPause = this.#histogram('outbound.pause', 'Pauses of a throttle')

    this.#perPolicy('total', 'requests', 'Requests by policy and result', (policy, observe) => {
      observe(policy.allowed, { result: 'allowed' })
      for (const [result, count] of Object.entries(policy.refusals)) if (count > 0) observe(count, { result })
    })
    this.#perPolicy(
      'total',
      'shadow_refusals',
      'Requests that a shadow policy would have refused',
      (policy, observe) => {
        if (policy.rule.shadow) observe(policy.shadowRefused)
      }
    )
    this.#perPolicy('level', 'active_leases', 'Concurrency leases that are held', (policy, observe) => {
      if (policy.rule.windowMs === 0) observe(policy.active)
    })
    this.#observe('level', 'queued_requests', 'Requests and outbound calls that are waiting', (observe) => {
      for (const queue of queues) observe(queue.size, { [queue.outbound ? 'throttle' : 'policy']: queue.name })
    })
    this.#observe('total', 'store.errors', 'Calls that the store failed', (observe) => observe(this.#storeErrors))
    this.#observe('level', 'store.fallback', '1 while the store is down', (observe) => observe(+this.#isStoreDown))
    if (store.stats) {
      this.#observe('level', 'store.keys', 'Keys in memory', (observe) => observe(store.stats!().keys))
      this.#observe('total', 'store.evictions', 'Keys dropped at the cap', (observe) => observe(store.stats!().evicted))
    }
    this.#stops.push(
      store.watch(({ state }) => {
        this.#isStoreDown = state === 'down'
      })
    )
  }

  leaseEnded({ policy, sequel }: Charge): void {
    this.#leaseDuration.record((performance.now() - sequel!.grantedAt!) / 1000, { policy: policy.name })
  }

  waitEnded({ name, outbound }: WaitQueue, joinedAt: number, result: string): void {
    const seconds = (monotonicMs() - joinedAt) / 1000
    if (outbound) this.#outboundWait.record(seconds, { throttle: name, result })
    else this.#timeInQueue.record(seconds, { policy: name, result })
  }

  paused(throttle: string, durationMs: number): void {
    this.#outboundPause.record(durationMs / 1000, { throttle })
  }

  storeAnswered(askedAt: number): void {
    this.#storeDuration.record((performance.now() - askedAt) / 1000)
  }

  storeFailed(): void {
    this.#storeErrors++
  }

  close(): void {
    for (const stop of this.#stops.splice(0)) stop()
  }

  #histogram(name: string, description: string): Histogram {
    const advice = { explicitBucketBoundaries: SECONDS }
    return this.#meter.createHistogram(`rate_limit.${name}`, { description, unit: 's', advice })
  }

  #observe(kind: 'total' | 'level', name: string, description: string, read: (observe: Observe) => void): void {
    const create = kind === 'total' ? 'createObservableCounter' : 'createObservableUpDownCounter'
    const instrument = this.#meter[create](`rate_limit.${name}`, { description, unit: '' })
    const callback: ObservableCallback = (result) => read((value, attributes) => result.observe(value, attributes))
    instrument.addCallback(callback)
    this.#stops.push(() => instrument.removeCallback(callback))
  }

  #perPolicy(
    kind: 'total' | 'level',
    name: string,
    description: string,
    read: (policy: Policy, observe: Observe) => void
  ): void {
    this.#observe(kind, name, description, (observe) => {
      for (const policy of this.#policies)
        read(policy, (value, more) => observe(value, { policy: policy.name, ...more }))
    })
  }
}
