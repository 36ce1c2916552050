import type { Schema } from './compile.js'
import { isAmbiguousDuration } from './duration.js'
import { show, showType } from './errors.js'
import { choicesOf, isRecord, tidy } from './tidy.js'

/** What to write instead of an option that does not exist here. */
export type Hints = Readonly<Record<string, string>>

/** Words the first fault in a value that failed its check, by following the checks that fail down to one option. */
export function explain(schema: Schema, value: unknown, path: string, hints: Hints = {}): string {
  const branches = schema.anyOf ?? [schema]
  const items = branches.find((branch) => branch.items)?.items
  if (items && Array.isArray(value)) {
    const index = value.findIndex((item) => !fits(items, item))
    if (index >= 0) return explain(items, value[index], `${path}[${index}]`)
  }
  const { properties, required = [] } = branches.find((branch) => branch.properties) ?? schema
  if (properties && isRecord(value)) {
    const given = new Map<string, unknown>()
    for (const key in value) if (value[key] !== undefined) given.set(key, value[key])
    for (const key of [...given.keys(), ...required]) {
      const option = path ? `${path}.${key}` : key
      if (!Object.hasOwn(properties, key)) {
        const hint = Object.hasOwn(hints, key) ? hints[key] : `The options are: ${Object.keys(properties).join(', ')}`
        return `unknown option ${show(option)} (set to ${showOption(value[key])}). ${hint}`
      }
      const property = properties[key]!
      if (!given.has(key) || !fits(property, value[key])) return explain(property, given.get(key), option)
    }
  }
  const note = isAmbiguousDuration(value) ? ". 'M' could be minutes or months: write 'min' or 'days'" : ''
  return `${path || 'options'} must be ${describe(schema)}, but is ${showOption(value)}${note}`
}

function fits(schema: Schema, value: unknown): boolean {
  return schema.check(tidy(schema, value))
}

function describe(schema: Schema): string {
  if (schema.description) return schema.description
  if (schema.anyOf) return schema.anyOf.map(describe).join(', or ')
  if (schema.properties) return `{ ${Object.keys(schema.properties).join(', ')} }`
  if (schema.maxLength) return `text of ${schema.minLength ?? 0} to ${schema.maxLength} characters`
  const type = /^[aio]/.test(schema.type ?? '') ? `an ${schema.type}` : `a ${schema.type ?? 'value'}`
  return choicesOf(schema)?.map(show).join(' or ') ?? type
}

/** An instance of a class may be a Redis client, whose fields hold its password. */
function showOption(value: unknown): string {
  if (value instanceof Date) return show(new Date(value))
  return isRecord(value) && Object.getPrototypeOf(value) !== Object.prototype ? showType(value) : show(value)
}
