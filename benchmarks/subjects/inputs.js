/** Copies through bytes, so that a key is flat text, as it is when it comes from the network. */
const flat = (text) => Buffer.from(text).toString()

export const keyStyles = {
  short: (n) => `user:${n}`,
  long: (n) => flat(`${'tenant/project/'.repeat(6)}${n}`),
  digested: (n) => flat(`${'tenant/project/'.repeat(20)}${n}`),
  ipv4: (n) => flat(`10.${(n >> 16) & 255}.${(n >> 8) & 255}.${n & 255}`),
  ipv6: (n) =>
    flat(`2001:db8:${(n >> 8).toString(16)}:${(n & 255).toString(16)}00:1c2d:33:4e5f:${(n % 977).toString(16)}`)
}

/**
 * An endless sequence of keys: evenly used in a scattered order, skewed to a few, or never the same. V8 remembers the
 * hash of a string that is used again; a `rebuilt` key is a new string each time, as one from a request is.
 */
export function keySequence({ keys = 10_000, style = 'short', spread = 'even', rebuilt = false }) {
  let count = 0
  if (spread === 'new') return () => keyStyles[style](count++)
  const all = Array.from({ length: keys }, (_, index) => keyStyles[style](index))
  const stride = 7919 % keys
  let index = 0
  const next = () => {
    index += stride
    if (index >= keys) index -= keys
    return index
  }
  if (rebuilt) return () => keyStyles[style](next())
  return spread === 'skewed' ? () => all[Math.floor(keys * (next() / keys) ** 8)] : () => all[next()]
}

export const PLENTY = 1e9

export function shapeOf(algorithm, max = PLENTY) {
  if (algorithm === 'adaptive') return { algorithm }
  if (algorithm === 'concurrency') return { algorithm, max }
  // A slow refill keeps the keys alive, as they are under the other algorithms.
  return { algorithm, max, timeWindow: '1h', ...(algorithm === 'token-bucket' && { refill: 1 }) }
}

export async function connectRedis({ redis, seeds, pipelining = false }) {
  const { Cluster, Redis } = await import('ioredis')
  const options = { enableAutoPipelining: pipelining }
  const client = seeds ? new Cluster(seeds, options) : new Redis(redis, options)
  await client.ping()
  return client
}
