import type { Engine } from '../engine/engine.js'
import type { QueueStatus, Reason, Tallies } from '../engine/events.js'
import type { Store } from '../stores/store.js'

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
}

/** The part of an OpenTelemetry `Meter` that we use, spelled out so that the API package stays optional. */
export interface Meter {
  createHistogram(name: string, options?: InstrumentOptions): Histogram
  createObservableCounter(name: string, options?: InstrumentOptions): Observable
  createObservableUpDownCounter(name: string, options?: InstrumentOptions): Observable
}

const SECONDS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300]

/** What one engine has to report. */
interface Source {
  readonly store: Store
  readonly policies: Tallies[]
  readonly queues: QueueStatus[]
  isStoreDown: boolean
}

/** The tallies that only ever rise. */
type Totals = Pick<Tallies, 'name' | 'isShadow' | 'allowed' | 'refusals' | 'shadowRefused'>

const metricsOf = new WeakMap<Meter, Metrics>()

export function reportMetrics(meter: Meter, engine: Engine): void {
  if (!metricsOf.has(meter)) metricsOf.set(meter, new Metrics(meter))
  metricsOf.get(meter)!.listenTo(engine)
}

/**
 * The instruments of one meter. A meter keeps only the last value observed for a series, so engines that share one are
 * added up here. Counts are read from the tallies when it collects, so a plain request pays nothing for them.
 */
class Metrics {
  readonly #meter: Meter
  readonly #sources = new Set<Source>()
  /** The totals of engines that have closed, by policy. Without them, a counter would fall at each close. */
  readonly #closedTotals = new Map<string, Totals>()
  #storeErrors = 0
  /** Undefined until a store has reported any number. */
  #evictions: number | undefined
  /** How many of each store's evictions are in that sum. A store may serve several engines, and outlive them. */
  readonly #countedEvictions = new WeakMap<Store, number>()

  constructor(meter: Meter) {
    this.#meter = meter
    this.#observe('total', 'requests', 'Requests by policy and result', (observe) => {
      for (const { name: policy, allowed, refusals } of this.#totals) {
        for (const [result, count] of Object.entries({ allowed, ...refusals })) observe(count, { policy, result })
      }
    })
    this.#observe('total', 'shadow_refusals', 'Requests that a shadow policy would have refused', (observe) => {
      for (const each of this.#totals)
        if (each.isShadow || each.shadowRefused > 0) observe(each.shadowRefused, { policy: each.name })
    })
    this.#observe('level', 'active_leases', 'Concurrency leases that are held', (observe) => {
      for (const each of this.#policies) if (each.isConcurrency) observe(each.active, { policy: each.name })
    })
    this.#observe('level', 'adaptive_limit', 'The limit that an adaptive policy has found, or 0', (observe) => {
      for (const { pool, name: policy } of this.#policies)
        if (pool !== undefined) observe(pool.limit === Infinity ? 0 : pool.limit, { policy })
    })
    this.#observe('level', 'queued_requests', 'Requests and outbound calls that are waiting', (observe) => {
      for (const { queues } of this.#sources)
        for (const { size, owner, name } of queues) observe(size, { [owner]: name })
    })
    this.#observe('total', 'store.errors', 'Calls that the store failed', (observe) => observe(this.#storeErrors))
    this.#observe('level', 'store.fallback', '1 while a store is down', (observe) => {
      observe([...this.#sources].some(({ isStoreDown }) => isStoreDown) ? 1 : 0)
    })
    this.#observe('level', 'store.keys', 'Keys in memory', (observe) => {
      for (const store of this.#stores) if (store.stats) observe(store.stats().keys)
    })
    this.#observe('total', 'store.evictions', 'Keys dropped at the cap', (observe) => {
      for (const store of this.#stores) this.#countEvictions(store)
      if (this.#evictions !== undefined) observe(this.#evictions)
    })
  }

  listenTo(engine: Engine): void {
    const { events, store } = engine
    const source: Source = { store, policies: [], queues: [], isStoreDown: false }
    const recordHold = this.#histogram('lease.duration', 'How long concurrency permits were held')
    const recordStore = this.#histogram('store.duration', 'How long the shared store took to decide')
    const recordPause = this.#histogram('outbound.pause', 'Pauses of a throttle')
    const recordWait = {
      policy: this.#histogram('time_in_queue', 'How long requests waited in a queue'),
      throttle: this.#histogram('outbound.wait', 'How long outbound calls waited')
    }
    const stopWatching = store.watch(({ state }) => {
      if (state === 'down' || state === 'up') source.isStoreDown = state === 'down'
    })
    this.#sources.add(source)
    engine.isTimed = true
    events.on('policyAdded', (policy) => source.policies.push(policy))
    events.on('queueAdded', (queue) => source.queues.push(queue))
    events.on('holdEnded', (policy, ms) => recordHold(ms, { policy }))
    events.on('waitEnded', ({ owner, name }, ms, result) => recordWait[owner](ms, { [owner]: name, result }))
    events.on('paused', (throttle, ms) => recordPause(ms, { throttle }))
    events.on('storeAnswered', (ms) => recordStore(ms))
    events.on('storeFailed', () => this.#storeErrors++)
    events.once('closed', () => {
      stopWatching()
      this.#sources.delete(source)
      for (const policy of source.policies) this.#keepTotals(policy)
      this.#countEvictions(store)
    })
  }

  get #policies(): Tallies[] {
    return [...this.#sources].flatMap(({ policies }) => policies)
  }

  get #totals(): Totals[] {
    return [...this.#policies, ...this.#closedTotals.values()]
  }

  get #stores(): Set<Store> {
    return new Set([...this.#sources].map(({ store }) => store))
  }

  /** Copies the numbers, as the policy itself would keep its engine and its store alive. */
  #keepTotals(policy: Totals): void {
    const earlier = this.#closedTotals.get(policy.name)
    const refusals = { ...earlier?.refusals }
    for (const [reason, count] of Object.entries(policy.refusals) as [Reason, number][]) {
      refusals[reason] = (refusals[reason] ?? 0) + count
    }
    this.#closedTotals.set(policy.name, {
      name: policy.name,
      isShadow: earlier?.isShadow || policy.isShadow,
      allowed: (earlier?.allowed ?? 0) + policy.allowed,
      shadowRefused: (earlier?.shadowRefused ?? 0) + policy.shadowRefused,
      refusals
    })
  }

  #countEvictions(store: Store): void {
    if (store.stats === undefined) return
    const { evicted } = store.stats()
    this.#evictions = (this.#evictions ?? 0) + evicted - (this.#countedEvictions.get(store) ?? 0)
    this.#countedEvictions.set(store, evicted)
  }

  /** Returns the function that records milliseconds in it. */
  #histogram(name: string, description: string): Observe {
    const advice = { explicitBucketBoundaries: SECONDS }
    const histogram = this.#meter.createHistogram(`rate_limit.${name}`, { description, unit: 's', advice })
    return (ms, attributes) => histogram.record(ms / 1000, attributes)
  }

  /** Values that `read` gives for the same attributes are added up. */
  #observe(kind: 'total' | 'level', name: string, description: string, read: (observe: Observe) => void): void {
    const create = kind === 'total' ? 'createObservableCounter' : 'createObservableUpDownCounter'
    const sums = new Map<string, number>()
    this.#meter[create](`rate_limit.${name}`, { description, unit: '' }).addCallback((result) => {
      // A meter would go on showing the last value of a series whose engine has closed.
      for (const series of sums.keys()) sums.set(series, 0)
      read((value, attributes = {}) => {
        const series = JSON.stringify(attributes)
        sums.set(series, (sums.get(series) ?? 0) + value)
      })
      for (const [series, sum] of sums) result.observe(sum, JSON.parse(series) as Attributes)
    })
  }
}
