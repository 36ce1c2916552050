// The build copies the function of a `Type.Refine` as text, so it can use only its argument and globals.
import Type, { type TUnsafe } from 'typebox'
import { LONGEST_DURATION_MS } from './duration.js'

/** A number, or its digits as an environment variable gives them. */
export function Whole(minimum: number, maximum = Number.MAX_SAFE_INTEGER): TUnsafe<number | string> {
  const description = `a whole number from ${minimum} to ${maximum}`
  return Type.Unsafe<number | string>(Type.Integer({ description, minimum, maximum }))
}

export function Weight(): TUnsafe<number | string> {
  return Type.Unsafe(Type.Number({ description: 'a number from 0.001 to 1000000', minimum: 0.001, maximum: 1e6 }))
}

/** Milliseconds, or text such as `'10s'`. */
export function Duration(minimum: number): TUnsafe<number | string> {
  const description = `milliseconds or text such as '10s', from ${minimum} ms to 100 years`
  return Type.Unsafe(Type.Number({ kind: 'duration', description, minimum, maximum: LONGEST_DURATION_MS }))
}

/** A duration, or `Infinity` for none. */
export function Deadline(): TUnsafe<number | string> {
  const description = "milliseconds or text such as '10s', from 0 ms"
  const none = Type.Refine(Type.Unknown(), (value) => value === Infinity)
  return Type.Unsafe(Type.Union([Type.Number({ minimum: 0 }), none], { kind: 'duration', description }))
}

export function ValidDate(): TUnsafe<Date> {
  const date = Type.Unsafe<Date>({ kind: 'date', description: 'a valid Date' })
  return Type.Refine(date, (value) => value instanceof Date && !Number.isNaN(value.getTime()))
}

export function Callback<Signature>(): TUnsafe<Signature> {
  return Type.Unsafe<Signature>(Type.Function([], Type.Unknown()))
}

/** An object that is recognised by its methods and passed on untouched. */
export function Instance<Shape>(description: string, methods: string[]): TUnsafe<Shape> {
  const properties = Object.fromEntries(methods.map((method) => [method, { type: 'function' }]))
  return Type.Unsafe<Shape>({ description, allOf: [{ type: 'object', required: methods, properties }] })
}

/** A value that its own parser checks. */
export function CheckedElsewhere<Shape>(): TUnsafe<Shape> {
  return Type.Unsafe<Shape>(Type.Unknown())
}
