import type { FastifyRequest } from 'fastify'
import type { Static, TObject } from 'typebox'
import type { Limiter } from '../engine/limiter.js'
import { announce } from '../listeners/log.js'
import { loggedCaller } from '../listeners/refusal-log.js'
import { InvalidOption, StoreUnavailable } from '../options/errors.js'
import type { PartitionKey } from '../options/key.js'
import { type Clean, validate } from '../options/validate.js'
import type { Registry } from '../plugin/registry.js'
import * as schemas from './schemas.js'

interface Target {
  policy: string
  key?: PartitionKey
}

type Change = (registry: Registry, request: FastifyRequest) => Promise<void>

/** The routes that write, by the end of their path. */
export const CHANGES: Readonly<Record<string, Change>> = {
  override: change('override', schemas.override, (limiter, { policy: _, ...changes }, by) =>
    limiter.override({ ...changes, by })
  ),
  restore: change('restore', schemas.target, (limiter, { key }) => limiter.restore({ key })),
  unblock: change('unblock', schemas.target, (limiter, { key }) => limiter.unblock(key)),
  credit: change('credit', schemas.credit, (limiter, { key, permits }) => limiter.credit(key, permits)),
  reset: change('reset', schemas.reset, (limiter, { key, everybody = false }) => {
    if (everybody === (key !== undefined)) throw new InvalidOption('reset', 'give either key or everybody: true')
    return everybody ? limiter.resetAll() : limiter.reset(key)
  })
}

function change<Body extends TObject>(
  action: string,
  schema: Body,
  apply: (limiter: Limiter<PartitionKey>, body: Omit<Clean<Static<Body>>, 'key'> & Target, by: string) => Promise<void>
): Change {
  return async (registry, request) => {
    const body = validate(schema, request.body, action) as Clean<Static<Body>> & Target
    const { policy, key, ...details } = body
    const locate = registry.callers.locator(registry.findAny(policy, action))
    const caller = key === undefined ? undefined : loggedCaller(locate(key))
    const by = registry.callers.nameOf(request)
    const fields = { action, policy, caller, details, by }
    const log = (outcome: string): void =>
      announce([request.log], 'warn', 'FST_RATE_CHANGED', `A limit ${outcome}: ${JSON.stringify(fields)}`, fields)
    try {
      await apply(registry.limiter(policy), body, by)
    } catch (error) {
      if (!(error instanceof StoreUnavailable)) throw error
      log('may have been changed')
      throw new StoreUnavailable(
        'it did not confirm the change, which may still take effect. Look before you try again'
      )
    }
    log('was changed')
  }
}
