// The formats in which each line stands alone. Those with a header are in table-format.ts.
import { memoize } from '../support/text.js'
import { type Chosen, type Entry, type Format, firstOf, NAMES, plainName } from './entry.js'

const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|\S+/g
const REQUEST_AND_STATUS = /"([^"\\]*(?:\\.[^"\\]*)*)" (\d{3}|-)/y
const ALB_START = /(?:^|\s)(?=(?:https?|h2|grpcs|wss?) \d{4}-\d\d-\d\dT)/

const tokensOf = (text: string): string[] => (text.match(TOKENS) ?? []).map((token) => token.replace(/^"|"$/g, ''))

/** Common and combined. It reads backwards from the time, as anything may come before the caller. */
function combined(line: string): Entry | undefined {
  const timeEnd = line.indexOf('] "')
  const timeStart = timeEnd < 0 ? -1 : line.lastIndexOf(' [', timeEnd)
  if (timeStart < 0) return undefined
  const userStart = line.lastIndexOf(' ', timeStart - 1)
  // A user's name may have spaces. The field before it is nearly always a dash.
  const addressEnd = line.lastIndexOf(line[userStart - 1] === '-' || !line.includes(' - ') ? ' ' : ' - ', userStart - 1)
  REQUEST_AND_STATUS.lastIndex = timeEnd + 2
  const request = addressEnd > 0 ? REQUEST_AND_STATUS.exec(line) : null
  if (request === null) return undefined
  const field = (name: string): unknown => {
    if (/^(remote)?user(name|id)?$/.test(name)) return line.slice(line.indexOf(' ', addressEnd + 1) + 1, timeStart)
    const [, , , referrer, agent, ...more] = tokensOf(line.slice(timeEnd + 2))
    if (/agent$/.test(name)) return agent
    if (/referr?er$/.test(name)) return referrer
    return NAMES.forwarded.includes(name)
      ? more.find((token) => /^(\d+\.){3}\d|^[\da-f]*:[\da-f]*:/i.test(token))
      : undefined
  }
  const address = line.slice(line.lastIndexOf(' ', addressEnd - 1) + 1, addressEnd)
  return { time: line.slice(timeStart + 2, timeEnd), address, url: request[1], status: request[2], field }
}

/** AWS's Application Load Balancer. Its second field is when the answer went out. */
function alb(line: string): Entry | undefined {
  const start = line.search(ALB_START)
  const tokens = start < 0 ? [] : tokensOf(line.slice(start))
  if (tokens.length < 14) return undefined
  const field = (name: string): unknown => (/agent$/.test(name) ? tokens[13] : undefined)
  return { time: tokens[21] ?? tokens[1], address: tokens[3], url: tokens[12], status: tokens[8], field }
}

/** Fastify, pino-http, and any other whose fields have known names, such as Caddy, Traefik and Google Cloud. */
function json(line: string, chosen: Chosen): ReturnType<Format> {
  const record = recordIn(line)
  if (record === undefined) return undefined
  const field = (name: string): unknown => valueAt(record, name)
  const { req, res, responseTime, msg } = record as PinoLine
  const time = chosen.time === undefined ? undefined : field(chosen.time)
  if (req === undefined && res !== undefined && responseTime !== undefined) return 'no request'
  if (req?.remoteAddress !== undefined || msg === 'incoming request') {
    // The application's own lines repeat the request that they belong to.
    if (msg !== 'incoming request' && responseTime === undefined) return undefined
    const start = time === undefined ? { time: firstOf(field, NAMES.time), tookMs: responseTime } : { time }
    return { ...start, address: req?.remoteAddress, url: req?.url, status: res?.statusCode, field }
  }
  const [address, url, status] = [NAMES.address, NAMES.url, NAMES.status].map((names) => firstOf(field, names))
  // A line that only mentions an address, as a start-up message does, is no request.
  if ((url ?? status) === undefined && chosen.key === undefined && (msg ?? field('message')) !== undefined)
    return undefined
  return { time: chosen.time === undefined ? firstOf(field, NAMES.time) : time, address, url, status, field }
}

interface PinoLine {
  req?: { remoteAddress?: unknown; url?: unknown }
  res?: { statusCode?: unknown }
  responseTime?: number
  msg?: unknown
}

function recordIn(line: string): object | undefined {
  const start = line.indexOf('{"')
  try {
    return start < 0 && !line.includes('{ "') ? undefined : (JSON.parse(line.slice(line.indexOf('{'))) as object)
  } catch {
    return undefined
  }
}

const plainKey = memoize(plainName)

/** `userid` finds `{ user_id }` and `{ user: { id } }`. */
function valueAt(record: object, name: string): unknown {
  for (const key in record) {
    const start = key.length > 100 ? '' : plainKey(key)
    if (start === '' || !name.startsWith(start)) continue
    const value = (record as Record<string, unknown>)[key]
    const isNested = typeof value === 'object' && value !== null && !Array.isArray(value)
    const found = isNested ? valueAt(value, name.slice(start.length)) : start === name ? value : undefined
    if (found !== undefined) return Array.isArray(found) ? found.join(', ') : found
  }
  return undefined
}

export function lineFormats(chosen: Chosen): Format[] {
  return [(line) => json(line, chosen), combined, alb]
}
