import type { FastifyRequest } from 'fastify'
import { peek } from '../engine/ask.js'
import type { Charge } from '../engine/charge.js'
import { periodAt } from '../options/calendar.js'
import { StoreUnavailable } from '../options/errors.js'
import type { Callers } from './callers.js'
import { settled } from './checklist.js'
import type { RoutePolicy } from './route-policy.js'

export interface Usage {
  readonly policy: string
  readonly max: number
  /** Permits spent or held, debt included. */
  readonly used: number
  readonly remaining: number
  /** When the whole quota is back. For a calendar, the end of the period, even if nothing was used. */
  readonly resetAt: Date | undefined
  readonly blockedUntil: Date | undefined
}

/** `request.rateLimitUsage`. It spends nothing. A shadow policy shows only if it is named, or an override enforces it. */
export async function usageOf(
  policies: readonly RoutePolicy[],
  request: FastifyRequest,
  callers: Callers,
  areNamed: boolean
): Promise<Usage[]> {
  if (await callers.isExempt?.(request)) return []
  const counting = policies.filter(({ policy }) => policy.pool === undefined)
  const claims = await settled(counting.map(async (each) => callers.claimFor({ ...each, cost: 0 }, request, false)))
  const shown = claims.filter(({ policy, rule }) => areNamed || !policy.isShadow || !rule.shadow)
  return shown.length === 0 ? [] : (await peek(shown)).map(describe)
}

function describe({ policy, claim, result, isCounted }: Charge): Usage {
  if (!isCounted) throw new StoreUnavailable(`the usage of ${policy.name} is not known`)
  const { rule, max } = claim
  const { used, held, remaining, emptyMs, blockedMs, at } = result
  const now = rule.isOnWallClock ? at : Date.now()
  const after = (ms: number): Date | undefined => (ms > 0 ? new Date(now + ms) : undefined)
  const resetAt = after(emptyMs) ?? (rule.calendar && new Date(periodAt(rule.calendar, now).end))
  return { policy: policy.name, max, used: used + held, remaining, resetAt, blockedUntil: after(blockedMs) }
}
