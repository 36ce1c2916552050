// The report's sentences and tables, which the terminal and the page both show.
import { count } from '../dashboard/words.js'
import type { Outcome, Report } from './report.js'
import { excerpt, percent, utcTime } from './text.js'

/** The first row is the header. All columns but the first are figures. */
export type Table = readonly (readonly string[])[]

export function summaryOf({ requests, callers, from, to }: Report): string {
  return `${count(requests, 'request')} from ${count(callers, 'caller')}, ${utcTime(from)} to ${utcTime(to)} UTC`
}

export function warningsOf({ skippedLines, firstSkipped: first, notJudged, notes }: Report): string[] {
  const skipped =
    first &&
    `Skipped ${count(skippedLines, 'line')}. The first is line ${first.line} of ${first.file}, as ${first.reason}: ${first.text}`
  const unjudged = notJudged.map(({ name, reason }) => `A log cannot judge ${excerpt(name)}: ${reason}.`)
  return [skipped ?? [], unjudged, notes].flat()
}

export function spreadTable({ spreads }: Report): Table {
  const rows = spreads.map(({ window, median, p90, p99, p999, highest }) => [
    `Busiest ${window}`,
    ...[median, p90, p99, p999, highest].map((peak) => count(peak))
  ])
  return [['Of the callers', 'half', '90%', '99%', '99.9%', 'all'], ...rows]
}

export function heaviestTable({ heaviest, spreads }: Report): Table {
  const rows = heaviest.map(({ key, requests, peaks }) => [
    excerpt(key, 50),
    ...[requests, ...peaks].map((each) => count(each))
  ])
  return [['Caller', 'requests', ...spreads.map(({ window }) => `busiest ${window}`)], ...rows]
}

/** A fixed window never holds more than the busiest span of its length, so these refuse no caller at or below the rank. */
export function suggestionsOf({ spreads }: Report): string {
  const policiesFor = (share: string, rank: 'p99' | 'p999'): string => {
    const lines = spreads
      .filter(({ isTelling }) => isTelling)
      .map((spread) => `  ${spread.window}: { max: ${spread[rank]}, timeWindow: '1 ${spread.window}' }`)
    return `// Each of these would have left ${share} of callers untouched\npolicies: {\n${lines.join(',\n')}\n}`
  }
  return `${policiesFor('99%', 'p99')}\n\n${policiesFor('99.9%', 'p999')}`
}

export function comparisonTable({ limits, requests, callers }: Report): Table {
  const rows = limits.map(({ name, refused, refusedCallers }) => [
    excerpt(name, 50),
    count(refused),
    percent(refused, requests),
    count(refusedCallers),
    percent(refusedCallers, callers)
  ])
  return [['Limit', 'refused', 'of requests', 'callers refused', 'of callers'], ...rows]
}

export function refusedTable({ top }: Outcome): Table {
  return [
    ['Caller', 'requests', 'refused'],
    ...top.map(({ key, requests, refused }) => [excerpt(key, 50), count(requests), count(refused)])
  ]
}

export function whenOf({ timeline, firstRefusedAt, lastRefusedAt }: Outcome, { from, stepMs }: Report): string {
  const worst = timeline.indexOf(Math.max(...timeline))
  const span = `Refusals run from ${utcTime(firstRefusedAt!)} to ${utcTime(lastRefusedAt!)}`
  return `${span}, with the most (${count(timeline[worst]!)}) just after ${utcTime(from + worst * stepMs)}.`
}
