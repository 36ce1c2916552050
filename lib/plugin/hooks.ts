import type { FastifyReply, FastifyRequest } from 'fastify'
import type { Lease } from '../engine/lease.js'
import { LateIdentityVisit } from './late-identity.js'
import { Plan } from './plan.js'
import type { Registry } from './registry.js'
import {
  contextOf,
  type Done,
  findContextKey,
  type Hook,
  prependSendHook,
  type RouteContext,
  type SendDone
} from './route-context.js'
import { Stage } from './route-policy.js'
import type { Selections } from './selections.js'
import { type Services, Visit } from './visit.js'

const VISIT = Symbol('rateLimit.visit')
const PLAN = Symbol('rateLimit.plan')

type Visited = FastifyRequest & { [VISIT]?: Visit }
type Planned = RouteContext & { [PLAN]?: Plan }

export function leaseOf(request: FastifyRequest): Lease | null {
  return (request as Visited)[VISIT]?.lease ?? null
}

function beforeSend(request: Visited, _reply: FastifyReply, payload: unknown, done: SendDone): void {
  const visit = request[VISIT]
  if (visit instanceof LateIdentityVisit && visit.isWaiting()) visit.beforeSend(payload, done)
  else done(null, payload)
}

/**
 * The one hook that every route has. On a route's first request it adds the hooks that the route's limits need,
 * behind the application's own. After that it is only the plan's entry stage.
 */
export function entryHook(services: Services, registry: Registry, selections: Selections): Hook {
  let contextKey: symbol | undefined

  const check = (plan: Plan, stage: Stage, request: Visited, reply: FastifyReply, done: Done): void => {
    request[VISIT] ??=
      plan.identityUntil === undefined
        ? new Visit(plan, services, request, reply)
        : new LateIdentityVisit(plan, services, request, reply)
    request[VISIT].check(stage, done)
  }

  const prepare = (context: Planned): Plan => {
    const own = selections.of(context)
    const plan = new Plan(selections.global, own, registry.named.values(), context, services.callers.exemptsByFunction)
    const hookFor =
      (stage: Stage): Hook =>
      (request, reply, done) => {
        // callNotFound() brings another route's request through the 404 route's preHandler hooks.
        if (stage === Stage.preHandler && (contextOf(request, contextKey!) as Planned) !== context) done()
        else check(plan, stage, request, reply, done)
      }
    for (const stage of plan.stages) {
      if (stage === plan.entryStage) continue
      if (stage === Stage.onRequest) context.onRequest.push(hookFor(stage))
      if (stage === Stage.preValidation) context.preValidation = [...(context.preValidation ?? []), hookFor(stage)]
      if (stage === Stage.preHandler) context.preHandler = [...(context.preHandler ?? []), hookFor(stage)]
    }
    if (plan.identityUntil !== undefined) prependSendHook(context, beforeSend)
    if (plan.followsOutcome) {
      const { handler } = context
      context.handler = (request: Visited, reply) =>
        request[VISIT]?.plan === plan ? request[VISIT].runHandler(handler) : handler(request, reply)
    }
    context[PLAN] = plan
    return plan
  }

  return function rateLimit(request, reply, done) {
    contextKey ??= findContextKey(request)
    const context: Planned = contextOf(request, contextKey)
    const plan = context[PLAN] ?? prepare(context)
    // Node remembers the address once it is read, and cannot find it any more after the client has left.
    if (plan.lastStage !== plan.entryStage) void request.raw.socket.remoteAddress
    if (plan.entryStage === undefined) done()
    else check(plan, plan.entryStage, request, reply, done)
  }
}
