// @fastify/express and @fastify/middie answer on the raw response, inside a hook, and no hook behind theirs runs.
const HOOK_NAMES = /^(bound )?(enhanceRequest|runMiddie)$/

/** The position of their first hook, or -1. */
export function findMiddleware(hooks: readonly { name: string }[]): number {
  return hooks.findIndex(({ name }) => HOOK_NAMES.test(name))
}

/** Moves our hook ahead of middleware that was registered first, as it always is under NestJS. */
export function overtakeMiddleware<Hook extends { name: string }>(hooks: Hook[], ours: Hook): void {
  const middleware = findMiddleware(hooks)
  const position = hooks.indexOf(ours)
  if (middleware >= 0 && middleware < position) hooks.splice(middleware, 0, ...hooks.splice(position, 1))
}
