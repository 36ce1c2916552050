import { hash } from 'node:crypto'
import type { Engine } from '../engine/engine.js'
import { type PartitionKey, publicKey, Space } from '../options/key.js'
import { monotonicMs } from '../support/timers.js'

const PERIOD_MS = 60_000
const MOST_LINES = 60

interface InfoLogger {
  readonly level?: string
  info(fields: object, message: string): void
}

/** Logs each caller's first refusal by a policy in a minute, and at most MOST_LINES of those. */
export function logRefusals({ events }: Engine, logger: InfoLogger): void {
  // Fastify's logger has no level when it is off. Any other can be turned up while it runs.
  if (logger.level === undefined) return
  const logged = new Set<string>()
  let periodEndsAt = 0
  events.on('refused', ({ policy, reason, retryAfterMs, shadow }, claim) => {
    const now = monotonicMs()
    if (now >= periodEndsAt) {
      logged.clear()
      periodEndsAt = now + PERIOD_MS
    }
    if (logged.size === MOST_LINES) return
    const id = `${policy} ${claim.space} ${claim.key}`
    if (logged.has(id)) return
    logged.add(id)
    const caller = loggedCaller(claim)
    const message = shadow ? 'A shadow policy would have refused a request' : 'A rate limit refused a request'
    logger.info({ code: 'FST_RATE_LIMITED', policy, caller, reason, retryAfterMs, shadow }, message)
  })
}

/** A custom key may be a secret, so logs get only its fingerprint. */
export function loggedCaller({ space, key }: { space: Space; key: string }): PartitionKey | { fingerprint: string } {
  return space === Space.custom ? { fingerprint: fingerprintOf(key) } : publicKey(space, key)
}

/** A long key arrives as `#` and its SHA-256, which must not be hashed again. */
function fingerprintOf(key: string): string {
  const digest = key[0] === '#' ? Buffer.from(key.replaceAll('#', ''), 'base64url') : hash('sha256', key, 'buffer')
  return digest.toString('hex', 0, 6)
}
