// Logs whose header names their columns: W3C, and exports as CSV or TSV.
import Papa from 'papaparse'
import { type Chosen, type Entry, type Format, NAMES, plainName } from './entry.js'

const SEPARATORS = ['\t', ';', ',', '|']
const W3C_FIELDS = '#Fields:'
const LONGEST_HEADER = 10_000
const DATE_NAMES = ['date', 'dateutc', 'day']

/** How a line leaves its quotes: all closed, one still open, or one closed in the middle of a cell. */
type Quotes = 'closed' | 'open' | 'broken'

export interface Table {
  readonly format: Format
  quotesOf(line: string): Quotes
}

/** The table that follows this line, if it is a header. */
export function tableAfter(line: string, chosen: Chosen): Table | undefined {
  if (line.length > LONGEST_HEADER) return undefined
  if (isW3cHeader(line)) return w3cTable(line, chosen)
  for (const separator of SEPARATORS) {
    const table = line.includes(separator) ? separatedTable(line, separator, chosen) : undefined
    if (table !== undefined) return table
  }
  return undefined
}

export function isW3cHeader(line: string): boolean {
  return line.includes(W3C_FIELDS)
}

function w3cTable(header: string, chosen: Chosen): Table | undefined {
  const prefixLength = header.indexOf(W3C_FIELDS)
  const split = (text: string): string[] => text.trim().split(text.includes('\t') ? '\t' : / +/)
  const cellsOf = (row: string): string[] => (row[prefixLength] === '#' ? [] : split(row.slice(prefixLength)))
  const format = rowFormat(split(header.slice(prefixLength + W3C_FIELDS.length)), chosen, cellsOf)
  return format && { format, quotesOf: () => 'closed' }
}

function separatedTable(header: string, delimiter: string, chosen: Chosen): Table | undefined {
  const parser = new Papa.Parser({ delimiter, newline: '\n' })
  const parse = (text: string): Papa.ParseResult<string[]> => parser.parse(text, 0, false)
  const cellsOf = (row: string): string[] => parse(row).data[0] ?? []
  const quotesOf = (line: string): Quotes => {
    const firstError = line.includes('"') ? parse(line).errors[0] : undefined
    if (firstError === undefined) return 'closed'
    return firstError.code === 'MissingQuotes' ? 'open' : 'broken'
  }
  const format = rowFormat(cellsOf(header), chosen, cellsOf)
  return format && { format, quotesOf }
}

/** Undefined unless the header names a time and a caller. */
function rowFormat(header: readonly string[], chosen: Chosen, cellsOf: (row: string) => string[]): Format | undefined {
  const names = header.map(plainName)
  /** The column of the first candidate that the header has, or -1. */
  const columnOf = (candidates: readonly string[]): number =>
    candidates.map((name) => names.indexOf(name)).find((column) => column >= 0) ?? -1
  const time = columnOf(chosen.time === undefined ? NAMES.time : [chosen.time])
  const date = columnOf(DATE_NAMES)
  const [address, url, status] = [columnOf(NAMES.address), columnOf(NAMES.url), columnOf(NAMES.status)]
  const user = columnOf(chosen.key === undefined ? NAMES.user : [chosen.key])
  if (time < 0 || (address < 0 && user < 0)) return undefined

  return (row): ReturnType<Format> => {
    const cells = cellsOf(row).map((cell) => cell.trim())
    if (cells.every((cell) => cell === '')) return 'no request'
    const isTimeOfDay = date >= 0 && date !== time && /^\d\d?:/.test(cells[time] ?? '')
    return {
      time: isTimeOfDay ? `${cells[date]} ${cells[time]}` : cells[time],
      address: cells[address],
      user: address < 0 ? cells[user] : undefined,
      url: cells[url],
      status: cells[status],
      field: (name) => cells[names.indexOf(name)]
    } satisfies Entry
  }
}
