// Plain words for numbers and limits. The page and the replay command use them too.

const UNITS: readonly [name: string, ms: number][] = [
  ['day', 86_400_000],
  ['hour', 3_600_000],
  ['minute', 60_000],
  ['second', 1000],
  ['millisecond', 1]
]

const numbers = new Intl.NumberFormat('en-US', { maximumFractionDigits: 3 })

export function count(amount: number, noun?: string, plural = `${noun}s`): string {
  return noun === undefined ? numbers.format(amount) : `${numbers.format(amount)} ${amount === 1 ? noun : plural}`
}

/** Exact: 90 seconds, 2 hours. */
export function duration(ms: number): string {
  const [name, unitMs] = UNITS.find(([, size]) => ms % size === 0) ?? UNITS.at(-1)!
  return count(ms / unitMs, name)
}

/** Rounded to a unit that it has at least two of. */
export function roughly(ms: number): string {
  const [name, unitMs] = UNITS.slice(0, -1).find(([, size]) => ms >= 2 * size) ?? UNITS.at(-2)!
  return count(Math.max(1, Math.round(ms / unitMs)), name)
}

/** "a minute", "every 10 seconds" */
export function every(ms: number): string {
  const text = duration(ms)
  return text.startsWith('1 ') ? `${text === '1 hour' ? 'an' : 'a'} ${text.slice(2)}` : `every ${text}`
}
