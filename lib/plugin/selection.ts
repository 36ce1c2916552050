import type { FastifyRequest } from 'fastify'
import { isRecord, validate } from '../policy/validate.js'
import { InvalidOption, show } from '../support/errors.js'
import { andThen, type MaybePromise } from '../support/maybe-promise.js'
import type { Registry } from './registry.js'
import { type AmountOption, type RoutePolicy, Stage } from './route-policy.js'
import * as schemas from './schemas.js'

/** A policy as one selection applies it. */
export interface Use {
  readonly route: RoutePolicy
  /** The selection's own cost, if it gives one. */
  readonly cost: AmountOption | undefined
  /** A function chose it, and may choose otherwise for an identified caller. */
  readonly isPicked: boolean
}

export interface Selected {
  readonly uses: readonly Use[]
  readonly keepsGlobal: boolean
}

export type Selector = Selected | ((request: FastifyRequest) => MaybePromise<Selected>)

export const NO_SELECTION: Selected = { uses: [], keepsGlobal: true }
const OFF: Selected = { uses: [], keepsGlobal: false }

export function compileSelection(selection: unknown, place: string, registry: Registry): Selector {
  if (selection === undefined) return NO_SELECTION
  if (selection === false) return OFF
  if (typeof selection === 'function') return picker(selection as (request: FastifyRequest) => unknown, place, registry)

  const uses: Use[] = []
  let keepsGlobal = true
  let inlines = 0
  const add = (choice: unknown, cost: AmountOption | undefined): void => {
    if (Array.isArray(choice)) {
      for (const each of choice) add(each, cost)
    } else if (typeof choice === 'string') {
      uses.push({ route: registry.find(choice, place), cost, isPicked: false })
    } else if (!isRecord(choice)) {
      const expected = "a policy's name, a policy such as { max: 100, timeWindow: '1 minute' }, or an array of these"
      throw new InvalidOption(place, `expected ${expected}, but got ${show(choice)}. false and functions stand alone`)
    } else if ('policy' in choice) {
      const reference = validate(schemas.reference, choice, place)
      keepsGlobal &&= reference.global ?? true
      add(reference.policy, reference.cost ?? cost)
    } else {
      const route = registry.defineInline(++inlines === 1 ? place : `${place} (${inlines})`, choice)
      uses.push({ route, cost, isPicked: false })
    }
  }
  add(selection, undefined)
  return { uses: merge(uses), keepsGlobal }
}

export function combine(global: Selected, own: Selected): readonly Use[] {
  if (!own.keepsGlobal || global.uses.length === 0) return own.uses
  return own.uses.length === 0 ? global.uses : merge([...global.uses, ...own.uses])
}

/** A policy that is reached twice is charged once, at the last cost given. */
function merge(uses: readonly Use[]): Use[] {
  const merged: Use[] = []
  for (const use of uses) {
    const index = merged.findIndex(({ route }) => route === use.route)
    if (index < 0) merged.push(use)
    else
      merged[index] = {
        ...use,
        cost: use.cost ?? merged[index]!.cost,
        isPicked: use.isPicked && merged[index]!.isPicked
      }
  }
  return merged
}

function picker(pick: (request: FastifyRequest) => unknown, place: string, registry: Registry): Selector {
  const useOf = (name: unknown): Use => {
    if (typeof name !== 'string') {
      throw new InvalidOption(place, `the function must return policy names or false, but returned ${show(name)}`)
    }
    const route = registry.find(name, place)
    if (route.stage === Stage.beforeAuth) {
      const fix = "Name it without a function, and use skip; or give it hook: 'onRequest'"
      throw new InvalidOption(place, `${route.place} runs before authentication, and the function after it. ${fix}`)
    }
    return { route, cost: undefined, isPicked: true }
  }
  const select = (names: unknown): Selected => {
    if (names === false) return OFF
    return { uses: Array.isArray(names) ? merge(names.map(useOf)) : [useOf(names)], keepsGlobal: true }
  }
  return (request) => andThen(pick(request), select)
}
