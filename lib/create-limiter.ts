import type { Static } from 'typebox'
import { ruleId } from './algorithms/rule.js'
import type { Locate } from './engine/control/policy-control.js'
import { type Limiter, PolicyLimiter } from './engine/limiter.js'
import { Policy } from './engine/policy.js'
import { type Services, startEngine } from './listeners/start-engine.js'
import { InvalidOption } from './options/errors.js'
import { readLimiterKey, Space } from './options/key.js'
import { isAdaptive, validateAdaptive, validateLimit } from './options/limit.js'
import * as schemas from './options/schemas.js'
import { isRecord } from './options/validate.js'

type CountingOptions = schemas.AlgorithmOptions & Omit<Static<typeof schemas.limiter>, keyof Services>

export type LimiterOptions = (CountingOptions | Omit<Static<typeof schemas.adaptiveLimiter>, keyof Services>) & Services

export function createLimiter(options: LimiterOptions): Limiter {
  const place = isRecord(options) && typeof options.name === 'string' ? `limiter '${options.name}'` : 'createLimiter'
  const spec = isAdaptive(options, place)
    ? validateAdaptive(schemas.adaptiveLimiter, options, place)
    : validateLimit(schemas.limiter, options, place)
  if (spec.maxHold !== undefined) {
    throw new InvalidOption(
      place,
      'maxHold is for routes, where it counts from the response. Release the lease yourself'
    )
  }
  const engine = startEngine(spec)
  const policy = new Policy(engine, spec.name ?? 'default', ruleId(engine.pathOf(spec.name, place), spec), spec)
  const locate: Locate = (key) => ({ space: Space.custom, key: readLimiterKey(key, place, 'the key') })
  return new PolicyLimiter(policy, place, locate, true) as Limiter
}
