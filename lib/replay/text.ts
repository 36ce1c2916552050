/** A mistake in the command or its input. Its message is all that the user sees. */
export class ReplayError extends Error {}

/** Control and formatting characters could move a terminal's cursor, or reorder what stands around them. */
export function harmless(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (found) =>
    found.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)
  )
}

export function excerpt(text: string, length = 120): string {
  return harmless(text.length > length ? `${text.slice(0, length - 1)}…` : text)
}

export function utcTime(ms: number): string {
  return new Date(ms).toISOString().slice(0, 19).replace('T', ' ')
}

export function percent(part: number, whole: number): string {
  const share = (100 * part) / whole
  // Rounding must not turn "some" into "none", or "nearly all" into "all".
  if (share > 0 && share < 0.1) return '<0.1%'
  return share > 99.9 && share < 100 ? '>99.9%' : `${share.toFixed(1)}%`
}
