import type { FastifyInstance, FastifyPluginAsync, FastifyRequest } from 'fastify'
import fastifyPlugin from 'fastify-plugin'
import { createLedger } from '../limiter/setup.js'
import { InvalidSetup } from '../support/errors.js'
import { Callers } from './callers.js'
import { Diagnostics } from './diagnostics.js'
import { QuotaHeaders } from './headers.js'
import { entryHook, leaseOf } from './hooks.js'
import { type RateLimitOptions, readSettings } from './options.js'
import { Refusals } from './refusal.js'
import { Registry } from './registry.js'
import { Selections } from './selections.js'

/** The scopes that have the plugin, by the server that they belong to. */
const registrations = new WeakMap<object, FastifyInstance[]>()

async function register(app: FastifyInstance, options: RateLimitOptions): Promise<void> {
  claimScope(app)
  const settings = readSettings(options)
  const ledger = createLedger(settings)
  const diagnostics = new Diagnostics(app.log)
  const callers = new Callers(settings, diagnostics)
  const registry = new Registry(ledger, settings, callers)
  const selections = new Selections(registry)
  const services = {
    ledger,
    callers,
    diagnostics,
    headers: new QuotaHeaders(settings.headers),
    refusals: new Refusals(settings)
  }
  const stopWatchingStore = ledger.store.watch((event) => diagnostics.storeChanged(event))

  app.decorate('rateLimits', registry)
  app.decorate('useRateLimit', function (this: FastifyInstance, selection: unknown): FastifyInstance {
    selections.noteScope(this, selection)
    return this
  })
  // Getters live on the prototype, so they also reach scopes that were made before the plugin.
  app.decorateRequest('rateLimit', {
    getter(this: FastifyRequest) {
      return leaseOf(this)
    }
  })
  app.decorateRequest('rateLimitAddress', {
    getter(this: FastifyRequest): string {
      return callers.addressOf(this)
    }
  })

  app.addHook('onRoute', (route) => selections.noteRoute(route))
  app.addHook('onRequest', entryHook(services, registry, selections))
  app.addHook('onReady', async () => {
    registry.isSealed = true
    selections.compileAll(settings)
  })
  app.addHook('preClose', async () => registry.stopWaiting())
  app.addHook('onClose', async () => {
    stopWatchingStore()
    ledger.metrics?.close()
    await registry.close()
  })
}

/** Two registrations over one route would each read its `config.rateLimit`. Sibling scopes may have one each. */
function claimScope(app: FastifyInstance): void {
  const others = registrations.get(app.server) ?? []
  const contains = (outer: object, inner: object): boolean => Object.prototype.isPrototypeOf.call(outer, inner)
  if (others.some((other) => other === app || contains(other, app) || contains(app, other))) {
    throw new InvalidSetup(
      'fastify-rate-policies is registered twice over the same routes. Register it once, and use rateLimits.define and useRateLimit in scopes'
    )
  }
  registrations.set(app.server, [...others, app])
}

export const rateLimitPlugin: FastifyPluginAsync<RateLimitOptions> = fastifyPlugin(register, {
  fastify: '5.x',
  name: 'fastify-rate-policies'
})
