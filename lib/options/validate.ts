import type { Static, TObject } from 'typebox'
import type { Schema } from './compile.js'
import { InvalidAmount, InvalidOption, show } from './errors.js'
import { explain, type Hints } from './explain.js'
import { isRecord, readNumber, tidyObject } from './tidy.js'

export { type Hints, isRecord }

/** Options after validation: numbers and durations written as text have become numbers. */
export type Clean<Options> = { [Key in keyof Options]: CleanValue<Options[Key]> }
type CleanValue<Value> = number extends Value
  ? unknown extends Value
    ? Value
    : Exclude<Value, string>
  : Value extends { limit?: number | string }
    ? Clean<Value>
    : Value

/** Checks options against a schema from a schemas.ts, and returns a clean copy. `place` starts every error message. */
export function validate<Shape extends TObject>(
  schema: Shape,
  options: unknown,
  place: string,
  hints?: Hints
): Clean<Static<Shape>> {
  if (!isRecord(options)) throw new InvalidOption(place, `options must be an object, but are ${show(options)}`)
  const compiled = schema as unknown as Schema
  const clean = tidyObject(compiled, options)
  if (!compiled.check(clean)) throw new InvalidOption(place, explain(compiled, options, '', hints))
  return clean as Clean<Static<Shape>>
}

/** Checks a cost or a limit that is only known at run time. */
export function readAmount(value: unknown, place: string, what: string): number {
  const amount = readNumber(value)
  if (Number.isSafeInteger(amount) && amount >= 0) return amount
  throw new InvalidAmount(place, what, show(value))
}
