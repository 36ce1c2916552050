import type { Static, TObject } from 'typebox'
import { isAmbiguousDuration, parseDuration } from './duration.js'
import { InvalidAmount, InvalidOption, show, showType } from './errors.js'

/** The part of JSON Schema that our TypeBox schemas produce. */
interface Schema {
  type?: 'integer' | 'number' | 'string' | 'boolean' | 'function' | 'object' | 'array'
  format?: 'duration'
  description?: string
  minimum?: number
  maximum?: number
  minLength?: number
  maxLength?: number
  const?: unknown
  enum?: unknown[]
  anyOf?: Schema[]
  methods?: string[]
  properties?: Record<string, Schema>
  required?: string[]
}

/** Options after validation: numbers and durations written as text have become numbers. */
export type Clean<Options> = { [Key in keyof Options]: CleanValue<Options[Key]> }
type CleanValue<Value> = number extends Value
  ? unknown extends Value
    ? Value
    : Exclude<Value, string>
  : Value extends { limit?: number | string }
    ? Clean<Value>
    : Value

/** What to write instead of an option that does not exist here. */
export type Hints = Readonly<Record<string, string>>

const MISMATCH = Symbol('mismatch')
const NO_HINTS: Hints = {}

/** Checks options against their schema and returns a clean copy. `place` starts every error message. */
export function validate<Shape extends TObject>(
  schema: Shape,
  options: unknown,
  place: string,
  hints: Hints = NO_HINTS
): Clean<Static<Shape>> {
  if (!isRecord(options)) throw new InvalidOption(place, `options must be an object, but are ${show(options)}`)
  return readObject(schema as Schema, options, place, '', hints) as Clean<Static<Shape>>
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

/** Checks a cost or a limit that is only known at run time. */
export function readAmount(value: unknown, place: string, what: string): number {
  const amount = readNumber(value)
  if (Number.isSafeInteger(amount) && amount >= 0) return amount
  throw new InvalidAmount(place, what, show(value))
}

function readNumber(value: unknown): number {
  if (typeof value === 'number') return value
  return typeof value === 'string' && /^-?\d+(\.\d+)?$/.test(value.trim()) ? Number(value) : Number.NaN
}

function readObject(schema: Schema, input: Record<string, unknown>, place: string, path: string, hints: Hints): object {
  const { properties = {}, required = [] } = schema
  const clean: Record<string, unknown> = {}
  for (const key in input) {
    const value = input[key]
    if (value === undefined) continue
    const property = Object.hasOwn(properties, key) ? properties[key] : undefined
    if (property === undefined) {
      const hint = Object.hasOwn(hints, key) ? hints[key] : `The options are: ${Object.keys(properties).join(', ')}`
      throw new InvalidOption(place, `unknown option ${show(path + key)} (set to ${showOption(value)}). ${hint}`)
    }
    const result = read(property, value, place, path, key)
    if (result === MISMATCH) throw new InvalidOption(place, describeMismatch(path + key, property, value))
    clean[key] = result
  }
  for (const key of required) {
    if (!(key in clean)) throw new InvalidOption(place, describeMismatch(path + key, properties[key]!, undefined))
  }
  return clean
}

function read(schema: Schema, value: unknown, place: string, path: string, key: string): unknown {
  if (schema.anyOf) {
    for (const branch of schema.anyOf) {
      const result = read(branch, value, place, path, key)
      if (result !== MISMATCH) return result
    }
    return MISMATCH
  }
  if (schema.properties)
    return isRecord(value) ? readObject(schema, value, place, `${path}${key}.`, NO_HINTS) : MISMATCH
  const choices = choicesOf(schema)
  if (choices) {
    const word = typeof value === 'string' ? value.trim().toLowerCase() : undefined
    return choices.find((choice) => choice === value || String(choice).toLowerCase() === word) ?? MISMATCH
  }
  if (schema.type === 'integer' || schema.type === 'number') return readBounded(schema, value)
  return matches(schema, value) ? value : MISMATCH
}

function choicesOf(schema: Schema): unknown[] | undefined {
  if (schema.const !== undefined) return [schema.const]
  return schema.type === 'boolean' ? [true, false] : schema.enum
}

function readBounded({ type, format, minimum = -Infinity, maximum = Infinity }: Schema, value: unknown): unknown {
  const number = format === 'duration' ? (parseDuration(value) ?? Number.NaN) : readNumber(value)
  if (!(number >= minimum && number <= maximum)) return MISMATCH
  if (format === 'duration') return Math.ceil(number)
  return type === 'integer' && !Number.isInteger(number) ? MISMATCH : number
}

function matches({ type, methods, minLength = 0, maxLength = Infinity }: Schema, value: unknown): boolean {
  if (methods) return isRecord(value) && methods.every((method) => typeof value[method] === 'function')
  if (type === 'string') return typeof value === 'string' && value.length >= minLength && value.length <= maxLength
  if (type === 'array') return Array.isArray(value)
  if (type === 'object') return isRecord(value)
  return type === undefined || typeof value === type
}

function describeMismatch(option: string, schema: Schema, value: unknown): string {
  const note = isAmbiguousDuration(value) ? ". 'M' could be minutes or months: write 'min' or 'days'" : ''
  return `${option} must be ${describe(schema)}, but is ${showOption(value)}${note}`
}

function describe(schema: Schema): string {
  if (schema.description) return schema.description
  if (schema.anyOf) return schema.anyOf.map(describe).join(', or ')
  if (schema.properties) return `{ ${Object.keys(schema.properties).join(', ')} }`
  const choices = choicesOf(schema)
  if (choices) return choices.map(show).join(' or ')
  if (schema.format === 'duration') {
    return `milliseconds or text such as '10s', from ${schema.minimum} ms${schema.maximum ? ' to 100 years' : ''}`
  }
  if (schema.type === 'integer') return `a whole number from ${schema.minimum} to ${schema.maximum}`
  if (schema.maxLength) return `text of ${schema.minLength ?? 0} to ${schema.maxLength} characters`
  return /^[ao]/.test(schema.type ?? '') ? `an ${schema.type}` : `a ${schema.type}`
}

/** An instance of a class may be a Redis client, whose fields hold its password. */
function showOption(value: unknown): string {
  return isRecord(value) && Object.getPrototypeOf(value) !== Object.prototype ? showType(value) : show(value)
}
