import type { FastifyInstance, FastifyPluginAsync, FastifyRequest } from 'fastify'
import fastifyPlugin from 'fastify-plugin'
import { startEngine } from '../listeners/start-engine.js'
import { Callers } from './callers.js'
import { Diagnostics } from './diagnostics.js'
import { QuotaHeaders } from './headers.js'
import { entryHook, leaseOf } from './hooks.js'
import { type RateLimitOptions, readSettings } from './options.js'
import { Refusals } from './refusal.js'
import { Registry } from './registry.js'
import { claimScope } from './scope.js'
import { Selections } from './selections.js'

async function register(app: FastifyInstance, options: RateLimitOptions): Promise<void> {
  const siblings = claimScope(app)
  const settings = readSettings(options)
  const engine = startEngine(settings, app.log)
  const diagnostics = new Diagnostics(app.log)
  const callers = new Callers(settings, diagnostics)
  const registry = new Registry(engine, settings, callers, siblings)
  const selections = new Selections(registry)
  const services = {
    callers,
    diagnostics,
    headers: new QuotaHeaders(settings.headers),
    refusals: new Refusals(settings)
  }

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
    await engine.store.check?.()
  })
  app.addHook('preClose', async () => {
    registry.closeQueues()
  })
  app.addHook('onClose', async () => {
    await registry.close()
    await engine.close()
  })
}

export const rateLimitPlugin: FastifyPluginAsync<RateLimitOptions> = fastifyPlugin(register, {
  fastify: '5.x',
  name: 'fastify-rate-policies'
})
