import type { FastifyRequest } from 'fastify'
import { andThen, type MaybePromise } from '../support/maybe-promise.js'
import type { RouteContext } from './route-context.js'
import { followsOutcome, hasFunctions, type RoutePolicy, Stage } from './route-policy.js'
import { combine, NO_SELECTION, type Selected, type Selector } from './selection.js'

/** All that can be decided about a route's limits before a request comes. */
export class Plan {
  /** The policies that no function chooses. */
  readonly policies: readonly RoutePolicy[]
  readonly pick: ((request: FastifyRequest) => MaybePromise<readonly RoutePolicy[]>) | undefined
  /** The stages that need a hook, in order. */
  readonly stages: readonly Stage[]
  readonly lastStage: Stage | undefined
  /** From this stage on, only an identity can change the outcome. */
  readonly decidedAt: Stage
  /** The stage that the entry hook checks itself, as none of the application's hooks has to come between. */
  readonly entryStage: Stage | undefined
  /** An identity that changes the outcome may still come, up to this stage. */
  readonly identityUntil: Stage | undefined
  readonly followsOutcome: boolean
  readonly hasQueue: boolean
  /** The application has onRequest hooks, which may authenticate or set CORS headers. */
  readonly hasOnRequestHooks: boolean

  /** `context` must not have our later hooks yet. */
  constructor(
    global: Selector,
    own: Selector,
    named: Iterable<RoutePolicy>,
    context: RouteContext,
    exemptsByFunction: boolean
  ) {
    const fixed = (selector: Selector): Selected => (typeof selector === 'function' ? NO_SELECTION : selector)
    const picks = typeof own === 'function' || (own.keepsGlobal && typeof global === 'function')
    this.policies = combine(fixed(global), fixed(own))
    this.pick = picks ? (request) => pickPolicies(global, own, request) : undefined
    // One is our own.
    this.hasOnRequestHooks = context.onRequest.length > 1

    const afterHooks = stageAfterHooks(context)
    const mayChange = (policy: RoutePolicy): boolean =>
      exemptsByFunction || policy.partitionBy === 'identity' || hasFunctions(policy)
    const early = this.policies.filter(({ stage }) => stage > Stage.beforeAuth && stage < afterHooks)
    this.identityUntil = afterHooks > Stage.onRequest && (picks || early.some(mayChange)) ? afterHooks : undefined

    const possible = [...this.policies, ...(picks ? [...named].filter(({ stage }) => stage !== Stage.beforeAuth) : [])]
    const stages = new Set(possible.map(({ stage }) => stage))
    if (picks) stages.add(Stage.onRequest)
    this.decidedAt = Math.max(...stages, (exemptsByFunction && this.identityUntil) || 0) as Stage
    if (this.identityUntil !== undefined) stages.add(this.identityUntil)
    this.stages = [...stages].sort()
    this.lastStage = this.stages.at(-1)
    const [first] = this.stages
    this.entryStage =
      first === Stage.beforeAuth || (first === Stage.onRequest && !this.hasOnRequestHooks) ? first : undefined
    this.followsOutcome = possible.some(followsOutcome)
    this.hasQueue = possible.some(({ policy }) => policy.queue !== undefined)
  }
}

/** The first stage that comes after all of the application's hooks. */
function stageAfterHooks({ preParsing, preValidation, preHandler }: RouteContext): Stage {
  if (preHandler) return Stage.preHandler
  return preParsing || preValidation ? Stage.preValidation : Stage.onRequest
}

function pickPolicies(global: Selector, own: Selector, request: FastifyRequest): MaybePromise<readonly RoutePolicy[]> {
  const select = (selector: Selector): MaybePromise<Selected> =>
    typeof selector === 'function' ? selector(request) : selector
  return andThen(select(own), (chosen) =>
    chosen.keepsGlobal ? andThen(select(global), (common) => combine(common, chosen)) : chosen.policies
  )
}
