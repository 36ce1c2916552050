import { type Control, controlOf } from '../engine/control/control.js'
import type { Store, StoreEvent } from '../stores/store.js'
import { ignore } from '../support/maybe-promise.js'
import type { Unsubscribe } from '../support/shared-listener.js'
import { announce, type Logger } from './log.js'

const MOST_SKIPS_SAID = 100

const loggersOf = new WeakMap<Store, Set<Logger>>()

/** Each event is said once, however many limiters use the store. */
export function logStoreEvents(store: Store, logger: Logger | undefined): Unsubscribe {
  const isWatched = loggersOf.has(store)
  const loggers = loggersOf.get(store) ?? new Set()
  loggersOf.set(store, loggers)
  if (logger !== undefined) loggers.add(logger)
  if (!isWatched) {
    store.watch((event) => logStoreEvent(loggers, event))
    logControl(loggers, controlOf(store))
  }
  return logger === undefined ? ignore : () => loggers.delete(logger)
}

function logControl(loggers: ReadonlySet<Logger>, { events }: Control): void {
  const said = new Set<string>()
  events.on('skipped', (message) => {
    if (said.has(message) || said.size === MOST_SKIPS_SAID) return
    said.add(message)
    announce(loggers, 'warn', 'FST_RATE_OVERRIDE_SKIPPED', message)
  })
  events.once('unavailable', ({ message }) => {
    announce(loggers, 'warn', 'FST_RATE_NO_CONTROL', `Limits work, but control does not. ${message}`)
  })
}

function logStoreEvent(loggers: ReadonlySet<Logger>, event: StoreEvent): void {
  if (event.state === 'down') {
    announce(loggers, 'error', 'FST_RATE_STORE_DOWN', event.error.message)
  } else if (event.state === 'up') {
    announce(loggers, 'warn', 'FST_RATE_STORE_UP', 'The rate limit store is back')
  } else if (event.state === 'full') {
    const message = `The memory store is full at ${event.maxKeys} keys, and now forgets the callers who have been idle longest. Raise maxKeys, or shorten the windows`
    announce(loggers, 'warn', 'FST_RATE_STORE_FULL', message)
  } else {
    const message = `Redis has maxmemory-policy ${event.policy}, so it will forget counts and blocks when it is full. Set it to noeviction`
    announce(loggers, 'warn', 'FST_RATE_STORE_EVICTS', message)
  }
}
