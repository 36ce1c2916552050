// A view is named by the URL's fragment, which a browser never sends to the server.
import { useEffect, useState } from 'preact/hooks'
import type { Key } from '../api.js'

export const links = {
  overview: '#',
  overrides: '#overrides',
  policy: (name: string): string => `#${new URLSearchParams({ policy: name })}`,
  search: (text: string): string => `#${new URLSearchParams({ search: text })}`,
  caller: (key: Key): string => `#${new URLSearchParams({ caller: JSON.stringify(key) })}`
}

export function useFragment(): string {
  const [fragment, setFragment] = useState(location.hash)
  useEffect(() => {
    const update = (): void => setFragment(location.hash)
    addEventListener('hashchange', update)
    return () => removeEventListener('hashchange', update)
  }, [])
  return fragment.slice(1)
}

/** A link that was cut short is taken for a search. */
export function questionOf(caller: string): { key: Key } | { search: string } {
  try {
    return { key: JSON.parse(caller) as Key }
  } catch {
    return { search: caller }
  }
}
