// The one place that reaches past Fastify's public API. `onRoute` never sees 404s, routes declared before the
// plugin, or those declared after a register that was not awaited, and no API shows the hooks that a route inherits.
// A route's context has all of that, and its hook arrays are Fastify's own copies.
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify'
import { UnsupportedFastify } from '../options/errors.js'
import type { Handler } from './work.js'

export type Done = (error?: Error) => void
export type SendDone = (error: null, payload: unknown) => void
export type Hook = (request: FastifyRequest, reply: FastifyReply, done: Done) => void

type SendHook = (request: FastifyRequest, reply: FastifyReply, payload: unknown, done: SendDone) => void

export interface RouteContext {
  readonly server: FastifyInstance
  readonly config: { url?: string; method?: string | string[]; rateLimit?: unknown }
  readonly prefixTrailingSlash: string | undefined
  readonly onRequest: Hook[]
  readonly preParsing: unknown[] | null
  preValidation: Hook[] | null
  preHandler: Hook[] | null
  onSend: SendHook[] | null
  handler: Handler
}

const HOOK_LISTS = ['onRequest', 'preParsing', 'preValidation', 'preHandler', 'onSend'] as const

/** The key under which this Fastify's requests keep their route's context. */
export function findContextKey(request: FastifyRequest): symbol {
  const key = symbolOf(request, 'fastify.context')
  const context = key && contextOf(request, key)
  const hasHooks = HOOK_LISTS.every((name) => context?.[name] === null || Array.isArray(context?.[name]))
  if (key === undefined || !hasHooks || typeof context?.handler !== 'function') {
    throw new UnsupportedFastify(request.server.version)
  }
  return key
}

export function contextOf(request: FastifyRequest, key: symbol): RouteContext {
  return (request as unknown as Record<symbol, RouteContext>)[key]!
}

/** Fastify made this HEAD route as the twin of a GET route. */
export function isHeadTwin(context: RouteContext): boolean {
  const key = symbolOf(context, 'fastify.routeByFastify')
  return key !== undefined && Reflect.get(context, key) === true
}

/** Also for `reply.callNotFound()`, whose context has its own reference to the route's onSend hooks. */
export function prependSendHook(context: RouteContext, hook: SendHook): void {
  context.onSend = [hook, ...(context.onSend ?? [])]
  const key = symbolOf(context, 'fastify.404ContextKey')
  const notFound = key && (Reflect.get(context, key) as RouteContext | null)
  if (notFound) notFound.onSend = context.onSend
}

let headersKey: symbol | undefined

/** The object that `reply.header` writes to. Named stores into it cost a third as much. */
export function headersOf(reply: FastifyReply): Record<string, string> {
  const symbols = reply as unknown as Record<symbol, Record<string, string> | undefined>
  // An application may load more than one Fastify, each with symbols of its own.
  if (headersKey === undefined || symbols[headersKey] === undefined)
    headersKey = symbolOf(reply, 'fastify.reply.headers')
  if (headersKey === undefined) throw new UnsupportedFastify(reply.server.version)
  return symbols[headersKey]!
}

function symbolOf(owner: object, description: string): symbol | undefined {
  return Object.getOwnPropertySymbols(owner).find((symbol) => symbol.description === description)
}
