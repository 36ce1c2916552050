import type { Bucket, Key, Override } from '../api.js'
import { count, roughly } from '../words.js'

export function keyParts(key: Key | undefined): [kind: string, text: string] {
  if (key === undefined) return ['', 'all callers']
  if (typeof key !== 'object') return ['key', String(key)]
  if ('ip' in key) return ['address', key.ip]
  if ('user' in key) return ['user', keyParts(key.user)[1]]
  return ['key', `${key.digest.slice(0, 12)}…`]
}

export function keyText(key: Key | undefined): string {
  return keyParts(key).join(' ').trim()
}

export function changeText({ max, scale, refill, shadow }: Partial<Override>): string {
  const parts = [
    max === 0 || scale === 0 ? 'shut out' : undefined,
    max ? `a limit of ${count(max)}` : undefined,
    scale ? `${count(scale)} times the usual` : undefined,
    refill ? `a refill of ${count(refill)}` : undefined,
    shadow === undefined ? undefined : shadow ? 'counted, but never refused' : 'enforced'
  ]
  return parts.filter(Boolean).join(', ')
}

export function endText({ expiresAt }: Override, now: number): string {
  return expiresAt === undefined ? 'with no end' : `for another ${roughly(expiresAt - now)}`
}

export function clockTime(ms: number): string {
  return new Date(ms).toLocaleTimeString([], { hour: '2-digit', minute: '2-digit', second: '2-digit' })
}

export function totalsOf(history: readonly Bucket[]): { allowed: number; refused: number; shadowRefused: number } {
  const sum = (field: number): number => history.reduce((total, bucket) => total + bucket[field]!, 0)
  return { allowed: sum(1), refused: sum(2), shadowRefused: sum(3) }
}
