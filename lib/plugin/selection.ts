import type { FastifyRequest } from 'fastify'
import { InvalidOption, show } from '../options/errors.js'
import { isRecord, validate } from '../options/validate.js'
import { andThen, type MaybePromise } from '../support/maybe-promise.js'
import type { Registry } from './registry.js'
import { type AmountOption, type RoutePolicy, Stage } from './route-policy.js'
import * as schemas from './schemas.js'

export interface Selected {
  readonly policies: readonly RoutePolicy[]
  readonly keepsGlobal: boolean
}

export type Selector = Selected | ((request: FastifyRequest) => MaybePromise<Selected>)

export const NO_SELECTION: Selected = { policies: [], keepsGlobal: true }
const OFF: Selected = { policies: [], keepsGlobal: false }

export function compileSelection(selection: unknown, place: string, registry: Registry, isInHandler = false): Selector {
  if (selection === undefined) return NO_SELECTION
  if (selection === false) return OFF
  if (typeof selection === 'function') return picker(selection as (request: FastifyRequest) => unknown, place, registry)

  const policies: RoutePolicy[] = []
  let keepsGlobal = true
  let inlines = 0
  const use = (policy: RoutePolicy, cost: AmountOption | undefined): void => {
    const { placesOf } = registry
    placesOf.set(policy.policy, (placesOf.get(policy.policy) ?? new Set<string>()).add(place))
    policies.push(cost === undefined || policy.policy.pool ? policy : { ...policy, cost, hasOwnCost: true })
  }
  const add = (choice: unknown, cost: AmountOption | undefined): void => {
    if (Array.isArray(choice)) {
      for (const each of choice) add(each, cost)
    } else if (typeof choice === 'string') {
      use(registry.find(choice, place), cost)
    } else if (!isRecord(choice)) {
      const expected = "a policy's name, a policy such as { max: 100, timeWindow: '1 minute' }, or an array of these"
      throw new InvalidOption(place, `expected ${expected}, but got ${show(choice)}. false and functions stand alone`)
    } else if ('policy' in choice) {
      const reference = validate(schemas.reference, choice, place)
      keepsGlobal &&= reference.global ?? true
      add(reference.policy, reference.cost ?? cost)
    } else if (isInHandler) {
      use(registry.defineInHandler(place, choice), cost)
    } else {
      use(registry.defineInline(++inlines === 1 ? place : `${place} (${inlines})`, choice), cost)
    }
  }
  add(selection, undefined)
  return { policies: merge(policies), keepsGlobal }
}

export function combine(global: Selected, own: Selected): readonly RoutePolicy[] {
  if (!own.keepsGlobal || global.policies.length === 0) return own.policies
  return own.policies.length === 0 ? global.policies : merge([...global.policies, ...own.policies])
}

/** A policy that is reached twice is charged once, at the last cost given. */
function merge(policies: readonly RoutePolicy[]): RoutePolicy[] {
  const merged: RoutePolicy[] = []
  for (const later of policies) {
    const earlier = merged.find(({ policy }) => policy === later.policy)
    if (earlier === undefined) merged.push(later)
    else if (later.hasOwnCost) merged[merged.indexOf(earlier)] = later
  }
  // A copy has none of the spare room that push left, and a plan keeps it for good.
  return merged.slice()
}

function picker(pick: (request: FastifyRequest) => unknown, place: string, registry: Registry): Selector {
  const read = (name: unknown): RoutePolicy => {
    if (typeof name !== 'string') {
      throw new InvalidOption(place, `the function must return policy names or false, but returned ${show(name)}`)
    }
    const picked = registry.find(name, place)
    if (picked.policy.stage !== Stage.beforeAuth) return picked
    const fix = "Name it without a function, and use skip; or give it hook: 'onRequest'"
    throw new InvalidOption(
      place,
      `${picked.policy.place} runs before authentication, and the function after it. ${fix}`
    )
  }
  const select = (names: unknown): Selected => {
    if (names === false) return OFF
    return { policies: Array.isArray(names) ? merge(names.map(read)) : [read(names)], keepsGlobal: true }
  }
  return (request) => andThen(pick(request), select)
}
