import type { Report } from './report.js'
import * as sections from './sections.js'
import { excerpt, harmless } from './text.js'

const BARS = '·▁▂▃▄▅▆▇█'

export function asText(report: Report): string {
  const hasCandidates = report.limits.length + report.notJudged.length > 0
  const warnings = sections.warningsOf(report).map((warning) => `! ${warning}`)
  const parts = [
    sections.summaryOf(report),
    warnings.join('\n'),
    ...(hasCandidates ? comparison(report) : survey(report))
  ]
  return parts.filter(Boolean).join('\n\n')
}

export function asJson(report: Report): string {
  return harmless(JSON.stringify(report))
}

function survey(report: Report): string[] {
  return [
    `The most requests that callers made\n${aligned(sections.spreadTable(report))}`,
    `The heaviest callers\n${aligned(sections.heaviestTable(report))}`,
    sections.suggestionsOf(report),
    'To see whom a limit would refuse, add --limit 100/1m.'
  ]
}

function comparison(report: Report): string[] {
  const details = report.limits
    .filter(({ refused }) => refused > 0)
    .map((limit) => {
      const top = Math.max(...limit.timeline)
      const bars = limit.timeline.map((refused) => BARS[Math.ceil(((BARS.length - 1) * refused) / top)]).join('')
      return [
        excerpt(limit.name),
        `  ${sections.whenOf(limit, report)}`,
        `  ${bars}`,
        aligned(sections.refusedTable(limit))
      ].join('\n')
    })
  return report.limits.length === 0 ? [] : [aligned(sections.comparisonTable(report)), ...details]
}

function aligned(table: sections.Table): string {
  const widths = table[0]!.map((_title, column) => Math.max(...table.map((row) => row[column]!.length)))
  const pad = (cell: string, column: number): string =>
    column === 0 ? cell.padEnd(widths[0]!) : cell.padStart(widths[column]!)
  return table.map((row) => `  ${row.map(pad).join('   ')}`).join('\n')
}
