// Only the build runs this file, so users load neither TypeBox nor code made at run time.
import { Build } from 'typebox/schema'

/** A schema as the build leaves it: the keywords that tidying and messages read, and TypeBox's check. */
export interface Schema {
  check(value: unknown): boolean
  type?: string
  kind?: 'duration' | 'date'
  description?: string
  minLength?: number
  maxLength?: number
  const?: unknown
  enum?: unknown[]
  anyOf?: Schema[]
  items?: Schema
  properties?: Record<string, Schema>
  required?: string[]
}

/** The source of a module with these exports, in which every schema, at any depth, has its check. */
export function compileModule(exports: object): string {
  const constants = Object.entries(exports).map(([name, value]) => `export const ${name} = ${toSource(value)}\n`)
  // Generated code is left out of coverage. The checks of a string's length call this one helper of TypeBox's.
  return `/* c8 ignore start */
const Guard = { CodePointCount: (text) => [...text].length }\n${constants.join('')}`
}

function toSource(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value)
  if (typeof value !== 'object' || value === null || value instanceof RegExp) return String(value)
  if (Array.isArray(value)) return `[${value.map(toSource)}]`
  const fields = Object.entries(value).map(([key, field]) => `${JSON.stringify(key)}: ${toSource(field)}`)
  if ('~kind' in value || '~unsafe' in value) fields.push(`check: ${checkSource(value)}`)
  return `{ ${fields.join(', ')} }`
}

/** The parts of a schema are written before it, so its check includes their lists of names. */
function checkSource(schema: object): string {
  const { properties } = schema as Schema
  // Refuses unknown options. `additionalProperties: false` would too, but runs a regular expression on each name.
  if (properties) Object.assign(schema, { propertyNames: { enum: Object.keys(properties) } })
  const build = Build(schema)
  const functions = build.Functions().join('; ')
  const missing = functions.match(/\b(Guard|Hashing)\.(?!CodePointCount)\w+/)
  if (missing) throw new Error(`The check of ${JSON.stringify(schema)} needs TypeBox's ${missing[0]} at run time`)
  const { identifier, variables } = build.External()
  return `((${identifier}) => { ${functions}; return (value) => ${build.Entry()} })(${toSource(variables)})`
}
