import type { Claim } from '../../algorithms/operation.js'
import type { Store } from '../../stores/store.js'
import type { Engine } from '../engine.js'
import type { QueueStatus } from '../events.js'
import { type Holdup, Line, type LineOwner, type Waiting } from './line.js'
import { ArrivalOrder, type Order } from './order.js'

interface QueueSettings {
  readonly name: string
  readonly owner: QueueStatus['owner']
  /** The most that may wait in one line. */
  readonly limit: number
  /** What `limit` counts. */
  readonly unit: 'permits' | 'calls'
  /** A pool brings an order of its own, for one line in which all its callers stand. */
  readonly order: 'oldest-first' | 'newest-first' | Order<Waiting>
  readonly maxWaitMs: number
  /** For limits that all keys share: the queue in which calls wait by key. One call of each key comes here at a time. */
  readonly home?: Queue
  /** Whether a call waits this refusal out. If not, it is final. */
  waitsOut(holdup: Holdup): boolean
}

const WAITERS_OVER_ALL_LINES = 100_000
const MOST_WAITERS = 1_000_000

/** The queues that have waiters, by store and name. Those of one name share counters, and so wake each other. */
const busyQueues = new WeakMap<Store, Map<string, Set<Queue>>>()

/** Waiters see a change of the overrides at once. */
function watchOverrides({ store, control }: Engine): Map<string, Set<Queue>> {
  const byName = new Map<string, Set<Queue>>()
  busyQueues.set(store, byName)
  control.events.on('changed', () => {
    for (const queue of [...byName.values()].flatMap((queues) => [...queues])) queue.revise()
  })
  return byName
}

/** Permits may have come free in the claim's partition. */
export function wakeQueues(store: Store, name: string, claim: Claim): void {
  const queues = busyQueues.get(store)?.get(name)
  if (queues !== undefined) for (const queue of [...queues]) queue.find(claim)?.serve()
}

/** The waiters for one or several limits, in a line for each partition. */
export class Queue implements LineOwner, QueueStatus {
  readonly engine: Engine
  readonly settings: QueueSettings
  readonly name: string
  readonly owner: QueueStatus['owner']
  readonly isShared: boolean
  /** The queue that calls join first, and whose limit counts. */
  readonly home: Queue
  /** Waiters in all lines. */
  size = 0
  isClosed = false
  readonly #capacity: number
  readonly #lines = new Map<string, Line>()
  readonly #poolOrder: Order<Waiting> | undefined
  #limitCount = 0

  constructor(engine: Engine, settings: QueueSettings) {
    this.engine = engine
    this.settings = settings
    this.name = settings.name
    this.owner = settings.owner
    this.#poolOrder = typeof settings.order === 'object' ? settings.order : undefined
    this.isShared = engine.store.shared && this.#poolOrder === undefined
    this.#capacity = Math.min(Math.max(settings.limit, WAITERS_OVER_ALL_LINES), MOST_WAITERS)
    this.home = settings.home ?? this
    if (this.home === this) engine.events.emit('queueAdded', this)
  }

  get lineCount(): number {
    return this.#lines.size
  }

  /** Returns the number by which waiters' costs name the new limit. */
  addLimit(): number {
    return this.#limitCount++
  }

  find(claim: Claim): Line | undefined {
    return this.size === 0 ? undefined : this.#lines.get(this.#lineId(claim))
  }

  /** A waiter's share of the limit. */
  weightOf({ cost }: Claim): number {
    return this.settings.unit === 'calls' ? 1 : Math.max(1, cost)
  }

  hasRoomFor(claim: Claim): boolean {
    const { limit, order } = this.settings
    const taken = this.find(claim)?.weight ?? 0
    const weight = this.weightOf(claim)
    if (order === 'oldest-first') return taken + weight <= limit && this.size < this.#capacity
    return weight <= limit && (this.size < this.#capacity || taken >= limit)
  }

  /** Any order but oldest-first makes room for a newcomer, by refusing its last waiters. */
  makeRoom(line: Line): void {
    const { limit, order } = this.settings
    while (order !== 'oldest-first' && line.weight > limit) line.waiters.last!.refuse('queue-full')
  }

  /** The line of the first claim's partition. The store keeps the partitions of all the claims while it exists. */
  open(claims: readonly Claim[]): Line {
    const id = this.#lineId(claims[0]!)
    let line = this.#lines.get(id)
    if (line === undefined) {
      const unpins = this.#poolOrder ? [] : claims.map((claim) => this.engine.store.pin?.(claim))
      line = new Line(this, this.#poolOrder ?? new ArrivalOrder(this.settings.order === 'newest-first'), () => {
        for (const unpin of unpins) unpin?.()
        this.#lines.delete(id)
        if (this.#lines.size === 0) this.#markIdle()
      })
      if (this.#lines.size === 0) this.#markBusy()
      this.#lines.set(id, line)
    }
    return line
  }

  /** The limits have changed. */
  revise(): void {
    for (const line of [...this.#lines.values()]) line.revise()
  }

  /** Refuses the waiters, and whoever would have to wait from now on. */
  close(): void {
    this.isClosed = true
    for (const line of [...this.#lines.values()]) {
      // Permits that the store is granting just now must go back before its client is closed.
      if (line.round !== undefined) this.engine.track(line.round)
      for (const waiter of [...line.waiters]) waiter.refuse('closed')
    }
  }

  #lineId({ space, key }: Claim): string {
    return this.#poolOrder ? '' : space + key
  }

  #markBusy(): void {
    const { store } = this.engine
    const byName = busyQueues.get(store) ?? watchOverrides(this.engine)
    byName.set(this.name, (byName.get(this.name) ?? new Set()).add(this))
  }

  #markIdle(): void {
    const byName = busyQueues.get(this.engine.store)!
    const queues = byName.get(this.name)!
    queues.delete(this)
    if (queues.size === 0) byName.delete(this.name)
  }
}
