import { useEffect, useState } from 'preact/hooks'
import { call, type Failure } from './client.js'

const POLL_MS = 2000
const STALE_MS = 7000
const REFRESH = 'refresh'

export interface Live<Data> {
  readonly data?: Data
  readonly loadedAt?: number
  readonly failure?: Failure
  /** What it shows may no longer be true. */
  readonly isStale?: boolean
}

/** Makes every view read again now. */
export function refresh(): void {
  dispatchEvent(new Event(REFRESH))
}

/** Asks again and again while the page can be seen. When the question changes, the old answer stays until the new one comes. */
export function useLive<Data>(path: string, body?: object): Live<Data> {
  const [live, setLive] = useState<Live<Data>>({})
  const question = JSON.stringify(body)
  useEffect(() => {
    let latest = 0
    let hasLostLogin = false
    let pollTimer: number | undefined
    let staleTimer: number | undefined
    const markIfOld = (): void =>
      setLive((old) => ({ ...old, isStale: Date.now() - (old.loadedAt ?? Infinity) > STALE_MS }))
    const poll = async (): Promise<void> => {
      const own = ++latest
      clearTimeout(pollTimer)
      markIfOld()
      if (document.hidden || hasLostLogin) return
      const next = await call<Data>(path, question && JSON.parse(question)).then(
        (data) => (): Live<Data> => ({ data, loadedAt: Date.now() }),
        (failure: Failure) => {
          hasLostLogin = failure.kind === 'login'
          return (old: Live<Data>) => ({ ...old, failure })
        }
      )
      if (own !== latest) return
      setLive(next)
      clearTimeout(staleTimer)
      staleTimer = setTimeout(markIfOld, STALE_MS + 100)
      // Each further call would count as a failed login, and could lock the operator out.
      if (!hasLostLogin) pollTimer = setTimeout(poll, POLL_MS)
    }
    poll()
    addEventListener(REFRESH, poll)
    document.addEventListener('visibilitychange', poll)
    return () => {
      latest++
      clearTimeout(pollTimer)
      clearTimeout(staleTimer)
      removeEventListener(REFRESH, poll)
      document.removeEventListener('visibilitychange', poll)
    }
  }, [path, question])
  return live
}
