import type { FastifyRequest } from 'fastify'
import Type from 'typebox'
import { Callback, Whole } from '../options/schema-kinds.js'
import { override as changes } from '../options/schemas.js'

const { Optional } = Type

export type Access = 'write' | 'read' | boolean | undefined | null | '' | 0
export type Authorize = (request: FastifyRequest) => Access | Promise<Access>

export const options = Type.Object({
  /** `'write'`, `'read'` or `true`, or something falsy for a 403. */
  authorize: Callback<Authorize>(),
  prefix: Optional(Type.String())
})

const policy = Type.String({ maxLength: 2000 })
const key = Optional(Type.Unknown())

export const policyQuery = Type.Object({ name: policy })
export const overridesQuery = Type.Object({
  search: Optional(Type.String({ maxLength: 2000 })),
  limit: Optional(Whole(1, 10_000))
})
export const lookup = Type.Object({ key, search: Optional(Type.String({ maxLength: 10_000 })) })

const { by: _by, ...settable } = changes.properties
export const override = Type.Object({ policy, ...settable })
export const target = Type.Object({ policy, key })
export const credit = Type.Object({ policy, key, permits: Whole(1) })
export const reset = Type.Object({ policy, key, everybody: Optional(Type.Boolean()) })
