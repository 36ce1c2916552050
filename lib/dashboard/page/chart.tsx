import type { JSX } from 'preact'
import { count } from '../words.js'

export interface Series {
  readonly label: string
  readonly tone: 'allowed' | 'refused' | 'shadow'
  readonly values: readonly number[]
}

interface ChartProps {
  readonly label: string
  /** Stacked from the bottom up. */
  readonly series: readonly Series[]
  /** Names each bar. Without it, the chart is a small one with no scales. */
  readonly nameOf?: (bar: number) => string
}

export function Chart({ label, series, nameOf }: ChartProps): JSX.Element {
  const bars = series[0]!.values.length
  const heightUpTo = (layers: number, bar: number): number =>
    series.slice(0, layers).reduce((sum, { values }) => sum + values[bar]!, 0)
  const top = Math.max(1, ...series[0]!.values.map((_value, bar) => heightUpTo(series.length, bar)))
  const outline = ({ values }: Series, layer: number): string =>
    values
      .map((value, bar) => (value === 0 ? '' : `M${bar + 0.1} ${top - heightUpTo(layer, bar)}v${-value}h.8v${value}z`))
      .join('')
  const tip = (bar: number): string =>
    `${nameOf!(bar)}: ${series.map(({ label, values }) => `${count(values[bar]!)} ${label.toLowerCase()}`).join(', ')}`

  // Among few bars, only an odd number has one that stands above the middle label.
  const labelled = [...new Set([0, bars % 2 === 1 || bars > 20 ? bars >> 1 : 0, bars - 1])]
  const plot = (
    <svg role="img" aria-label={label} viewBox={`0 0 ${bars} ${top}`} preserveAspectRatio="none">
      {series.map((each, layer) => (
        <path key={each.label} class={each.tone} d={outline(each, layer)} />
      ))}
      {nameOf &&
        series[0]!.values.map((_value, bar) => (
          <rect key={nameOf(bar)} x={bar} width="1" height={top}>
            <title>{tip(bar)}</title>
          </rect>
        ))}
    </svg>
  )
  if (nameOf === undefined) return <div class="chart small">{plot}</div>
  return (
    <figure class="chart">
      <figcaption>
        <span>{label}</span>
        {series.map(({ label, tone }) => (
          <span key={label} class={`legend ${tone}`}>
            {label}
          </span>
        ))}
      </figcaption>
      <div class="scale top">{count(top)}</div>
      {plot}
      <div class="scale">
        {labelled.map((bar) => (
          <span key={bar}>{nameOf(bar)}</span>
        ))}
      </div>
    </figure>
  )
}
