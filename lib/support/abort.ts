import { sharedListener } from './shared-listener.js'

export const onAbort = sharedListener<AbortSignal>((signal, listener) => {
  signal.addEventListener('abort', listener)
  return () => signal.removeEventListener('abort', listener)
})

/** `fetch` takes signals that lack the method of this name, such as a polyfill's, and so does a throttle. */
export function throwIfAborted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw signal.reason
}
