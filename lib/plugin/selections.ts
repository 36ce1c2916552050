import type { FastifyInstance, FastifyRequest, RouteOptions } from 'fastify'
import { InvalidOption, InvalidSetup } from '../options/errors.js'
import type { Diagnostics } from './diagnostics.js'
import { isHeadTwin, type RouteContext } from './fastify-internals.js'
import type { Settings } from './options.js'
import { Plan } from './plan.js'
import type { Registry } from './registry.js'
import type { RoutePolicy } from './route-policy.js'
import { compileSelection, NO_SELECTION, type Selector } from './selection.js'

const CONSTRAINTS = Symbol('constraints')
const MISSPELT = /^rate[-_]?limits?$/i

/** Keeps the selections that were written on routes, on scopes and in the options, and finds a route's own. */
export class Selections {
  #global: Selector = NO_SELECTION
  #default: Selector = NO_SELECTION
  readonly #registry: Registry
  readonly #scopes = new Map<object, { place: string; selection: unknown }>()
  readonly #declared: { route: RouteOptions; url: string }[] = []
  readonly #compiled = new Map<string, { selection: unknown; selector: Selector; byTwin: boolean }>()
  readonly #exemptsByFunction: boolean
  readonly #diagnostics: Diagnostics
  #hasAny = false

  constructor(registry: Registry, exemptsByFunction: boolean, diagnostics: Diagnostics) {
    this.#diagnostics = diagnostics
    this.#registry = registry
    this.#exemptsByFunction = exemptsByFunction
  }

  reportIfEmpty(): void {
    this.#hasAny ||= !this.#registry.isEmpty || [...this.#compiled.values()].some(({ selection }) => selection)
    if (!this.#hasAny) this.#diagnostics.noLimits()
  }

  noteScope(scope: FastifyInstance, selection: unknown): void {
    const label = `scope ${scope.prefix || '/'}`
    if (this.#registry.isSealed) throw new InvalidSetup(`${label}: call useRateLimit before the server is ready`)
    if (this.#scopes.has(scope)) throw new InvalidSetup(`${label}: useRateLimit was called twice. Pass it one array`)
    if (selection === undefined)
      throw new InvalidOption(label, 'useRateLimit needs a selection, or false for no limits')
    const namesakes = [...this.#scopes.keys()].filter((other) => (other as FastifyInstance).prefix === scope.prefix)
    this.#scopes.set(scope, { place: namesakes.length === 0 ? label : `${label} #${namesakes.length + 1}`, selection })
  }

  noteRoute(route: RouteOptions): void {
    // A context does not keep the constraints that tell two routes on one URL apart.
    if (route.constraints)
      route.config = { ...route.config, [CONSTRAINTS]: route.constraints } as RouteOptions['config']
    // Later onRoute hooks may still change the route. Fastify itself changes its url, to add a trailing slash.
    this.#declared.push({ route, url: route.url })
  }

  /** Runs when all policies are defined, so that a mistake in any selection that we have seen stops start-up. */
  compileAll(settings: Settings): void {
    this.#global = this.#compile(settings.global, 'global')
    this.#default = this.#compile(settings.default, 'default')
    for (const { selection, place } of this.#scopes.values()) this.#compile(selection, place)
    for (const { route, url } of this.#declared.splice(0)) {
      const { method, config = {} } = route
      // An older Fastify does not say which HEAD routes are twins. Their first request checks them.
      if ((route as { isGeneratedHeadRoute?: boolean }).isGeneratedHeadRoute ?? method === 'HEAD') continue
      const place = routePlace(method, url, config)
      if ('rateLimit' in route) throw new InvalidOption(place, 'rateLimit belongs in config: { rateLimit }')
      const selection = selectionOf(config, place)
      if (selection !== undefined) this.#compile(selection, place)
    }
  }

  planOf(context: RouteContext): Plan {
    const named = this.#registry.named.values()
    const own = this.#selectorOf(context)
    this.reportIfEmpty()
    return new Plan(own, context, {
      global: this.#global,
      named,
      exemptsByFunction: this.#exemptsByFunction
    })
  }

  /** The policies of a selection that is passed to `checkRateLimit`. */
  async inHandler(selection: unknown, context: RouteContext, request: FastifyRequest): Promise<readonly RoutePolicy[]> {
    const place = placeOf(context)
    if (selection === undefined)
      throw new InvalidOption(place, "checkRateLimit needs a selection, such as a policy's name")
    const selector = compileSelection(selection, place, this.#registry, true)
    return (typeof selector === 'function' ? await selector(request) : selector).policies
  }

  #selectorOf(context: RouteContext): Selector {
    const { config, server } = context
    const place = placeOf(context)
    const selection = selectionOf(config, place)
    const isTwin = isHeadTwin(context)
    if (selection !== undefined || (isTwin && this.#compiled.has(place))) return this.#compile(selection, place, isTwin)
    for (let scope: object | null = server; scope !== null; scope = Object.getPrototypeOf(scope) as object | null) {
      const scoped = this.#scopes.get(scope)
      if (scoped !== undefined) return this.#compile(scoped.selection, scoped.place)
    }
    return this.#default
  }

  #compile(selection: unknown, place: string, byTwin = false): Selector {
    const known = this.#compiled.get(place)
    if (known !== undefined && known.selection === selection) return known.selector
    if (known !== undefined && needsOwnPlace(selection)) {
      // An onRoute hook may have made one object for the GET route and another for its twin.
      if (byTwin || known.byTwin) return known.selector
      throw new InvalidSetup(
        `${place} is two routes, which cannot be told apart. Await the plugin before declaring them`
      )
    }
    const selector = compileSelection(selection, place, this.#registry)
    if (known === undefined) this.#compiled.set(place, { selection, selector, byTwin })
    return selector
  }
}

/** Names mean the same anywhere, but an inline policy goes by the place where it is written. */
function needsOwnPlace(selection: unknown): boolean {
  return [selection].flat().some((choice) => typeof choice === 'object' || choice === undefined)
}

function selectionOf(config: object, place: string): unknown {
  if ('rateLimit' in config) return config.rateLimit
  const misspelt = Object.keys(config).find((key) => MISSPELT.test(key))
  if (misspelt !== undefined) throw new InvalidOption(place, `config.${misspelt} must be spelt config.rateLimit`)
  return undefined
}

function placeOf(context: RouteContext): string {
  const { config, server } = context
  if (config.url === undefined) return `not found ${server.prefix || '/'}`
  if (!isHeadTwin(context)) return routePlace(config.method!, config.url, config)
  // A scope's root answers with and without a slash, as one GET route but two HEAD routes.
  const isSlashTwin =
    server.prefix !== '' && config.url === `${server.prefix}/` && context.prefixTrailingSlash === 'both'
  return routePlace('GET', isSlashTwin ? server.prefix : config.url, config)
}

/** A route with several methods goes by GET if it has it, as its HEAD twin knows no other. */
function routePlace(method: string | string[], url: string, config: object): string {
  const methods = [method].flat()
  const constraints = Object.entries((Reflect.get(config, CONSTRAINTS) ?? {}) as object)
  return [methods.includes('GET') ? 'GET' : methods.join(), url, ...constraints.map((pair) => pair.join('='))].join(' ')
}
