import { redisStore } from 'fastify-rate-policies/core'

/** One limit of each kind. None gives a permit back within a test. */
export const SHAPES = {
  'fixed window': { algorithm: 'fixed-window', timeWindow: '1h' },
  'calendar month': { timeWindow: { calendar: 'month' } },
  'sliding window': { algorithm: 'sliding-window', timeWindow: '1h' },
  'token bucket': { algorithm: 'token-bucket', timeWindow: '1h', refill: 1 },
  concurrency: { algorithm: 'concurrency' }
}

/** The rights that docs/redis.md asks for, but for the optional `+info`. */
export const RIGHTS = '~frp:* +eval +evalsha +time +mget +set +setrange +del'.split(' ')

/** For tests that are not about the timeout, which a busy machine could otherwise run into. */
export const PATIENT = { timeout: '10s' }

/** A Redis store, and the states that it has reported so far. */
export function watchedStore(client, options) {
  const store = redisStore(client, options)
  const states = []
  store.watch(({ state }) => states.push(state))
  return { store, states }
}

export const countAllowed = (leases) => leases.filter(({ allowed }) => allowed).length

/** Makes `count` calls at once, and resolves with how many passed. */
export async function passes(limiter, key, count) {
  return countAllowed(await Promise.all(Array.from({ length: count }, () => limiter.acquire(key))))
}
