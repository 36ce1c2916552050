import type { Schema } from './compile.js'
import { parseDuration } from './duration.js'

/** A copy of the value, with what people write turned into what the schema means. It refuses nothing. */
export function tidy(schema: Schema, value: unknown): unknown {
  if (schema.properties) return isRecord(value) ? tidyObject(schema, value) : value
  if (schema.items) return Array.isArray(value) ? Array.from(value, (item) => tidy(schema.items!, item)) : value
  if (schema.kind === 'date') return value instanceof Date ? new Date(value) : value
  if (schema.kind === 'duration') {
    const ms = parseDuration(value)
    return schema.check(ms) ? Math.ceil(ms!) : value
  }
  for (const branch of schema.anyOf ?? []) {
    const clean = tidy(branch, value)
    if (branch.check(clean)) return clean
  }
  if (typeof value !== 'string') return value
  if (schema.type === 'integer' || schema.type === 'number') return readNumber(value)
  return choicesOf(schema)?.find((choice) => String(choice).toLowerCase() === value.trim().toLowerCase()) ?? value
}

export function tidyObject(schema: Schema, input: Record<string, unknown>): object {
  const clean: Record<string, unknown> = {}
  for (const key in input) {
    const value = input[key]
    if (value === undefined) continue
    const property = schema.properties![key]
    if (property?.check) clean[key] = tidy(property, value)
    // An unknown option stays for the check to refuse. Assigning would lose one named __proto__.
    else Object.defineProperty(clean, key, { value, enumerable: true })
  }
  return clean
}

export function choicesOf(schema: Schema): unknown[] | undefined {
  if (schema.const !== undefined) return [schema.const]
  return schema.type === 'boolean' ? [true, false] : schema.enum
}

export function readNumber(value: unknown): number {
  if (typeof value === 'number') return value
  return typeof value === 'string' && /^-?\d+(\.\d+)?$/.test(value.trim()) ? Number(value) : Number.NaN
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}
