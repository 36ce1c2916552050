import type { FastifyRequest } from 'fastify'
import { andThen, type MaybePromise } from '../support/maybe-promise.js'
import { followsOutcome, type RoutePolicy, Stage } from './route-policy.js'
import { combine, NO_SELECTION, type Selected, type Selector, type Use } from './selection.js'

/** The application's own hooks on a route, in which a caller may be identified. */
export interface AppHooks {
  /** Any onRequest hook. CORS headers come from one. */
  readonly onRequest: boolean
  /** The last stage that has such hooks before it. */
  readonly lastStage: Stage
}

/** All that can be decided about a route's limits before a request comes. */
export class Plan {
  /** The policies that no function chooses. */
  readonly uses: readonly Use[]
  readonly pick: ((request: FastifyRequest) => MaybePromise<readonly Use[]>) | undefined
  /** The stages that need a hook, in order. */
  readonly stages: readonly Stage[]
  readonly lastStage: Stage | undefined
  /** The stage that the entry hook checks itself, as none of the application's hooks has to come between. */
  readonly entryStage: Stage | undefined
  /** Up to this stage, an identity that changes the outcome may still come. */
  readonly identityUntil: Stage
  readonly followsOutcome: boolean
  readonly hasQueue: boolean
  readonly hasOtherHooks: boolean

  constructor(
    global: Selector,
    own: Selector,
    named: Iterable<RoutePolicy>,
    hooks: AppHooks,
    exemptsByFunction: boolean
  ) {
    const fixed = (selector: Selector): Selected => (typeof selector === 'function' ? NO_SELECTION : selector)
    const picks = typeof own === 'function' || (own.keepsGlobal && typeof global === 'function')
    this.uses = combine(fixed(global), fixed(own))
    this.pick = picks ? (request) => pickUses(global, own, request) : undefined

    const pickable = picks ? [...named].filter(({ stage }) => stage !== Stage.beforeAuth) : []
    const routes = [...this.uses.map(({ route }) => route), ...pickable]
    const early = this.uses.filter(({ route }) => route.stage > Stage.beforeAuth && route.stage < hooks.lastStage)
    const needsIdentity = picks || early.some((use) => exemptsByFunction || dependsOnIdentity(use))
    this.identityUntil = needsIdentity ? hooks.lastStage : Stage.onRequest

    const stages = new Set(routes.map(({ stage }) => stage))
    if (picks) stages.add(Stage.onRequest)
    if (this.identityUntil > Stage.onRequest) stages.add(this.identityUntil)
    this.stages = [...stages].sort()
    this.lastStage = this.stages.at(-1)
    const [first] = this.stages
    this.entryStage = first === Stage.beforeAuth || (first === Stage.onRequest && !hooks.onRequest) ? first : undefined
    this.followsOutcome = routes.some(followsOutcome)
    this.hasQueue = routes.some(({ policy }) => policy.queue !== undefined)
    this.hasOtherHooks = hooks.onRequest
  }
}

/** Any of a policy's functions may read `request.user`. */
export function hasFunctions({ route, cost = route.cost, isPicked }: Use): boolean {
  return isPicked || [route.partitionBy, route.max, route.skip, cost].some((option) => typeof option === 'function')
}

function dependsOnIdentity(use: Use): boolean {
  return use.route.partitionBy === 'identity' || hasFunctions(use)
}

function pickUses(global: Selector, own: Selector, request: FastifyRequest): MaybePromise<readonly Use[]> {
  const select = (selector: Selector): MaybePromise<Selected> =>
    typeof selector === 'function' ? selector(request) : selector
  return andThen(select(own), (chosen) =>
    chosen.keepsGlobal ? andThen(select(global), (common) => combine(common, chosen)) : chosen.uses
  )
}
