export type Level = 'warn' | 'error'

/** The part of Fastify's logger that we use. */
export interface Logger {
  readonly level?: string
  warn(fields: object, message: string): void
  error(fields: object, message: string): void
}

/** The levels at which a logger drops our lines. The one that Fastify has when logging is off has no level. */
const DROPS: Record<Level, (string | undefined)[]> = {
  warn: [undefined, 'silent', 'fatal', 'error'],
  error: [undefined, 'silent', 'fatal']
}

/** Says something that must not go unheard: to the loggers that are on, or else as a process warning. */
export function announce(
  loggers: Iterable<Logger>,
  level: Level,
  code: string,
  message: string,
  fields?: object
): void {
  const listening = [...loggers].filter((logger) => !DROPS[level].includes(logger.level))
  for (const logger of listening) logger[level]({ code, ...fields }, message)
  if (listening.length === 0) process.emitWarning(message, { code })
}
