import '../../types/fastify.js'
import type { FastifyInstance, FastifyPluginAsync } from 'fastify'
import fastifyPlugin from 'fastify-plugin'
import type { Static } from 'typebox'
import { InvalidSetup } from '../options/errors.js'
import { validate } from '../options/validate.js'
import { Registry } from '../plugin/registry.js'
import { Guard } from './guard.js'
import { Replicas } from './replicas.js'
import { addRoutes } from './routes.js'
import * as schemas from './schemas.js'
import { Views } from './views.js'

export type DashboardOptions = Static<typeof schemas.options>

/** A page that is served under two prefixes must not report its replica twice. */
const replicasByRegistry = new WeakMap<Registry, Replicas>()

async function register(app: FastifyInstance, options: DashboardOptions): Promise<void> {
  const { logLevel, logSerializers, ...own } = options as DashboardOptions & {
    logLevel?: never
    logSerializers?: never
  }
  const { authorize, prefix = '' } = validate(schemas.options, own, 'dashboard')
  const registry = app.rateLimits
  if (!(registry instanceof Registry)) {
    throw new InvalidSetup('The dashboard needs fastify-rate-policies. Register that first, in this scope or above it')
  }
  const replicas = replicasByRegistry.get(registry) ?? startReporting(app, registry)
  const routes = async (scope: FastifyInstance): Promise<void> =>
    addRoutes(scope, registry, new Views(registry, replicas), new Guard(authorize))
  // Fastify serves a prefix with and without a slash only if it is written without.
  await app.register(routes, { prefix: prefix.replace(/\/$/, ''), logLevel, logSerializers })
}

function startReporting(app: FastifyInstance, registry: Registry): Replicas {
  const replicas = new Replicas(registry)
  replicasByRegistry.set(registry, replicas)
  app.addHook('onReady', async () => replicas.report())
  app.addHook('preClose', async () => replicas.close())
  return replicas
}

export const dashboard: FastifyPluginAsync<DashboardOptions> = fastifyPlugin(register, {
  fastify: '5.x',
  name: 'fastify-rate-policies/dashboard'
})

export default dashboard
