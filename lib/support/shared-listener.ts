export type Unsubscribe = () => void

/**
 * Lets any number of callbacks wait for a one-time event behind a single listener. Node's own lists
 * add and remove in linear time, and warn past ten.
 */
export function sharedListener<Source extends object>(
  listen: (source: Source, listener: () => void) => Unsubscribe
): (source: Source, callback: () => void) => Unsubscribe {
  const groups = new WeakMap<Source, { callbacks: Set<() => void>; stop: Unsubscribe }>()

  return (source, callback) => {
    let group = groups.get(source)
    if (group === undefined) {
      const callbacks = new Set<() => void>()
      const stop = listen(source, () => {
        for (const waiting of callbacks) waiting()
      })
      group = { callbacks, stop }
      groups.set(source, group)
    }
    const { callbacks, stop } = group
    callbacks.add(callback)
    return () => {
      if (!callbacks.delete(callback) || callbacks.size > 0) return
      groups.delete(source)
      stop()
    }
  }
}
