import './style.css'
import { type JSX, render } from 'preact'
import { Chart, type Series } from '../../dashboard/page/chart.js'
import { count, duration } from '../../dashboard/words.js'
import type { Outcome, Report, Spread } from '../report.js'
import * as sections from '../sections.js'
import { excerpt, utcTime } from '../text.js'

const report = JSON.parse(document.getElementById('report')!.textContent!) as Report

function Table({ of: [titles, ...rows] }: { of: sections.Table }): JSX.Element {
  const kindOf = (column: number): string => (column === 0 ? '' : 'number')
  return (
    <table>
      <thead>
        <tr>
          {titles!.map((title, column) => (
            <th key={title} class={kindOf(column)}>
              {title}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={row[0]}>
            {row.map((cell, column) => (
              <td key={titles![column]} class={kindOf(column)}>
                {cell}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  )
}

function Timeline({ series }: { series: Series }): JSX.Element {
  const nameOf = (step: number): string => utcTime(report.from + step * report.stepMs)
  return <Chart label={`In steps of ${duration(report.stepMs)}`} series={[series]} nameOf={nameOf} />
}

function Histogram({ spread: { window, histogram } }: { spread: Spread }): JSX.Element {
  const nameOf = (bin: number): string =>
    bin < 2 ? count(bin + 1) : `${count(2 ** (bin - 1) + 1)} to ${count(2 ** bin)}`
  return (
    <Chart
      label={`By their busiest ${window}`}
      series={[{ label: 'Callers', tone: 'allowed', values: histogram }]}
      nameOf={nameOf}
    />
  )
}

function Refusals({ limit }: { limit: Outcome }): JSX.Element {
  return (
    <section>
      <h2>{excerpt(limit.name)}</h2>
      <p class="muted">{sections.whenOf(limit, report)}</p>
      <Timeline series={{ label: 'Refused', tone: 'refused', values: limit.timeline }} />
      <Table of={sections.refusedTable(limit)} />
    </section>
  )
}

function Page(): JSX.Element {
  return (
    <>
      <header>
        <h1>Rate limit replay</h1>
        <p class="muted">{sections.summaryOf(report)}</p>
      </header>
      <main>
        {sections.warningsOf(report).map((warning) => (
          <p key={warning} class="banner">
            {warning}
          </p>
        ))}
        {report.limits.length > 0 && (
          <section>
            <h2>The candidates, each tried alone</h2>
            <Table of={sections.comparisonTable(report)} />
          </section>
        )}
        {report.limits.map((limit) => limit.refused > 0 && <Refusals key={limit.name} limit={limit} />)}
        <section>
          <h2>The most requests that callers made</h2>
          <Table of={sections.spreadTable(report)} />
          <div class="pair three">
            {report.spreads.map((spread) => (
              <Histogram key={spread.window} spread={spread} />
            ))}
          </div>
        </section>
        <section>
          <h2>All traffic, and the heaviest callers</h2>
          <Timeline series={{ label: 'Requests', tone: 'allowed', values: report.timeline }} />
          <Table of={sections.heaviestTable(report)} />
        </section>
        <section>
          <h2>Limits that would fit</h2>
          <pre>{sections.suggestionsOf(report)}</pre>
        </section>
      </main>
    </>
  )
}

render(<Page />, document.body.appendChild(document.createElement('div')))
