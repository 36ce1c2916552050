import type { FastifyReply } from 'fastify'
import { windowEnd } from '../algorithms/fixed-window.js'
import type { Rule } from '../algorithms/rule.js'
import { type Charge, type Claims, leadOf } from '../engine/charge.js'
import type { Settings } from './options.js'
import { headersOf } from './route-context.js'

const X_NAMES = ['x-ratelimit-limit', 'x-ratelimit-remaining', 'x-ratelimit-reset']
const IETF_NAMES = ['ratelimit-policy', 'ratelimit']
const EXPOSE = 'access-control-expose-headers'
const LARGEST_STRUCTURED_INTEGER = 999_999_999_999_999

/** Rounded up, so that waiting this long is enough. */
export function seconds(ms: number): number {
  return Math.ceil(ms / 1000)
}

export class QuotaHeaders {
  readonly #sendsX: boolean
  readonly #sendsIetf: boolean
  readonly #names: string[]
  readonly #exposed: string
  readonly #quotas = new WeakMap<Rule, { name: string; max: number; text: string }>()

  constructor(style: Settings['headers'] = 'x-ratelimit') {
    this.#sendsX = style === 'x-ratelimit' || style === 'both'
    this.#sendsIetf = style === 'ietf' || style === 'both'
    this.#names = [...(this.#sendsX ? X_NAMES : []), ...(this.#sendsIetf ? IETF_NAMES : [])]
    this.#exposed = [...this.#names, 'retry-after'].join(', ')
  }

  write(reply: FastifyReply, charges: readonly Charge[]): void {
    const lead = leadOf(charges)
    const headers = headersOf(reply)
    const { retryAfterMs } = lead
    if (retryAfterMs !== undefined) headers['retry-after'] = `${seconds(retryAfterMs)}`
    if (!isReported(lead)) return
    if (this.#sendsX) {
      headers['x-ratelimit-limit'] = `${lead.claim.max}`
      headers['x-ratelimit-remaining'] = `${lead.result.remaining}`
      if (!lead.policy.isConcurrency || lead.resetMs > 0) headers['x-ratelimit-reset'] = `${seconds(lead.resetMs)}`
    }
    if (this.#sendsIetf) this.#writeIetf(headers, charges, lead)
  }

  /** Removing a header is slow, so it is left where the `next` charges are sure to replace it. */
  clear(reply: FastifyReply, next: Claims): void {
    const replaces = ({ rule, policy }: Claims[number]): boolean =>
      !policy.isConcurrency && !rule.shadow && rule.onStoreError === 'local'
    if (next.length > 0 && next.every(replaces)) return
    for (const name of this.#names) reply.removeHeader(name)
  }

  /** Where the application lets another origin read a response, it may read the quota too. */
  expose(reply: FastifyReply): void {
    if (!reply.hasHeader('access-control-allow-origin')) return
    const others = reply.getHeader(EXPOSE)?.toString()
    if (others?.includes(this.#exposed)) return
    reply.header(EXPOSE, others ? `${others}, ${this.#exposed}` : this.#exposed)
  }

  /** The format of draft-ietf-httpapi-ratelimit-headers-10. */
  #writeIetf(headers: Record<string, string>, charges: readonly Charge[], lead: Charge): void {
    // Retry-After may not be earlier than any t.
    const latestMs = lead.retryAfterMs ?? Infinity
    let policies = ''
    let limits = ''
    for (const charge of charges) {
      if (!isReported(charge)) continue
      const { name, text } = this.#quotaOf(charge)
      const { waitMs, policy, reason } = charge
      const hasTime =
        waitMs >= 0 && (!policy.isConcurrency || reason === 'blocked') && seconds(waitMs) <= seconds(latestMs)
      const separator = policies === '' ? '' : ', '
      policies += separator + text
      limits += `${separator}${name};r=${structured(charge.result.remaining)}${hasTime ? `;t=${seconds(waitMs)}` : ''}`
    }
    headers['ratelimit-policy'] = policies
    headers.ratelimit = limits
  }

  #quotaOf({ policy, claim: { rule, max } }: Charge): { name: string; text: string } {
    let quota = this.#quotas.get(rule)
    if (quota?.max !== max || rule.calendar === 'month') {
      const name = quota?.name ?? JSON.stringify(policy.name.toWellFormed().replace(/[^ -$&-~]+/gu, encodeURIComponent))
      const unit = policy.isConcurrency
        ? 'qu="concurrent-requests"'
        : `w=${structured(seconds(quotaPeriodMs(rule, max)) || 1)}`
      quota = { name, max, text: `${name};q=${structured(max)};${unit}` }
      this.#quotas.set(rule, quota)
    }
    return quota
  }
}

function isReported(charge: Charge): boolean {
  return charge.isCounted && !charge.policy.isShadow
}

function structured(integer: number): number {
  return Math.min(integer, LARGEST_STRUCTURED_INTEGER)
}

/** The time in which `max` permits are earned. */
function quotaPeriodMs(rule: Rule, max: number): number {
  if (rule.calendar !== 'month') return rule.refill > 0 ? (rule.windowMs * max) / rule.refill : rule.windowMs
  const today = new Date()
  return windowEnd(rule, today.getTime()) - Date.UTC(today.getUTCFullYear(), today.getUTCMonth())
}
