import cluster from 'node:cluster'
import { channel } from 'node:diagnostics_channel'
import { Engine } from '../engine/engine.js'
import { memoryStore } from '../stores/memory/memory-store.js'
import type { Store } from '../stores/store.js'
import type { Logger } from './log.js'
import { type Meter, reportMetrics } from './metrics.js'
import { logStoreEvents } from './store-log.js'

const refusalChannel = channel('fastify-rate-policies:refusal')

export interface Services {
  /** Where counters live. Default: this process's memory. */
  store?: Store
  /** An OpenTelemetry meter. */
  meter?: Meter
}

/** An engine with its listeners. Takes validated options. */
export function startEngine(options: { store?: object; meter?: object }, logger?: Logger): Engine {
  const { store = memoryStore(), meter } = options as Services
  const engine = new Engine(store)
  engine.lacksStore = options.store === undefined && cluster.isWorker
  engine.events.on('refused', (refusal) => refusalChannel.publish(refusal))
  engine.events.once('closed', logStoreEvents(store, logger))
  if (meter !== undefined) reportMetrics(meter, engine)
  return engine
}
