// Logs whose header names their columns: W3C, and exports as CSV or TSV.
import Papa from 'papaparse'
import { type Chosen, type Entry, type Format, firstOf, NAMES, plainName } from './entry.js'

const SEPARATORS = ['\t', ';', ',', '|']
const W3C_FIELDS = '#Fields:'
const LONGEST_HEADER = 10_000
const DATE_NAMES = ['date', 'dateutc', 'day']

/** The format of the lines that follow this one, if it is a header. */
export function formatAfter(line: string, chosen: Chosen): Format | undefined {
  if (line.length > LONGEST_HEADER) return undefined
  const w3cStart = line.indexOf(W3C_FIELDS)
  if (w3cStart >= 0) {
    const cellsOf = (text: string): string[] => text.trim().split(text.includes('\t') ? '\t' : / +/)
    const names = cellsOf(line.slice(w3cStart + W3C_FIELDS.length))
    return tableOf(names, chosen, (row) => (row[w3cStart] === '#' ? [] : cellsOf(row.slice(w3cStart))))
  }
  for (const delimiter of SEPARATORS.filter((separator) => line.includes(separator))) {
    const parser = new Papa.Parser({ delimiter, newline: '\n' })
    const cellsOf = (text: string): string[] => (parser.parse(text, 0, false) as { data: string[][] }).data[0] ?? []
    const format = tableOf(cellsOf(line), chosen, cellsOf)
    if (format !== undefined) return format
  }
  return undefined
}

/** Whether the text ends inside a quoted cell, which then goes on in the next line. */
export function endsInQuotes(text: string): boolean {
  return text.includes('"') && /(^|[\t;,|])"[^"]*$/.test(text.replace(/(^|[\t;,|])"(?:[^"]|"")*"(?!")/g, '$1'))
}

function tableOf(header: readonly string[], chosen: Chosen, cellsOf: (row: string) => string[]): Format | undefined {
  const names = header.map(plainName)
  const columnOf = (candidates: readonly string[]): number =>
    (firstOf((name) => (names.includes(name) ? names.indexOf(name) : undefined), candidates) as number | undefined) ??
    -1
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
