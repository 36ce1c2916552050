import Type, { type TUnsafe } from 'typebox'
import { LONGEST_DURATION_MS } from './duration.js'

/** A number, or its digits as an environment variable gives them. */
export function Whole(minimum: number, maximum = Number.MAX_SAFE_INTEGER): TUnsafe<number | string> {
  return Type.Unsafe<number | string>(Type.Integer({ minimum, maximum }))
}

/** Milliseconds, or text such as `'10s'`. */
export function Duration(minimum: number): TUnsafe<number | string> {
  return Type.Unsafe<number | string>(Type.Number({ format: 'duration', minimum, maximum: LONGEST_DURATION_MS }))
}

/** A duration, or `Infinity` for none. */
export function Deadline(): TUnsafe<number | string> {
  return Type.Unsafe<number | string>(Type.Number({ format: 'duration', minimum: 0 }))
}

export function Callback<Signature>(): TUnsafe<Signature> {
  return Type.Unsafe<Signature>(Type.Function([], Type.Unknown()))
}

/** An object that is recognised by its methods and passed on untouched. */
export function Instance<Shape>(description: string, methods: string[]): TUnsafe<Shape> {
  return Type.Unsafe<Shape>({ description, methods })
}

/** A value that its own parser checks. */
export function CheckedElsewhere<Shape>(): TUnsafe<Shape> {
  return Type.Unsafe<Shape>(Type.Unknown())
}
