import type { FastifyInstance } from 'fastify'
import { InvalidSetup } from '../options/errors.js'

/** The scopes that have the plugin, by the server that they belong to. */
const registrations = new WeakMap<object, FastifyInstance[]>()

/** Two registrations over one route would each read its `config.rateLimit`. Returns how many siblings have one. */
export function claimScope(app: FastifyInstance): number {
  const others = registrations.get(app.server) ?? []
  const contains = (outer: object, inner: object): boolean => Object.prototype.isPrototypeOf.call(outer, inner)
  if (others.some((other) => other === app || contains(other, app) || contains(app, other))) {
    throw new InvalidSetup(
      'fastify-rate-policies is registered twice over the same routes. Register it once, and use rateLimits.define and useRateLimit in scopes'
    )
  }
  registrations.set(app.server, [...others, app])
  if (others.length === 0 && rootOf(app) !== app) guardOutsiders(rootOf(app))
  return others.length
}

function rootOf(scope: FastifyInstance): FastifyInstance {
  const parent = Object.getPrototypeOf(scope) as FastifyInstance
  return 'addHook' in parent ? rootOf(parent) : scope
}

/** A route outside the plugin's scope that asks for a limit would silently have none. */
function guardOutsiders(root: FastifyInstance): void {
  root.addHook('onRequest', (request, _reply, done) => {
    // @fastify/rate-limit reads the same config, and decorates its scope with `rateLimit`.
    const isCovered = 'rateLimits' in request.server || 'rateLimit' in request.server
    if (isCovered || !request.routeOptions.config.rateLimit) return done()
    const fix = 'Register the plugin at the root, or wrap the plugin that registers it in fastify-plugin'
    done(
      new InvalidSetup(`${request.routeOptions.url} has config.rateLimit, but is outside the plugin's scope. ${fix}`)
    )
  })
}
