const escapeText = (text) => text.replaceAll('&', '&amp;').replaceAll('<', '&lt;')

export const text = (x, y, content, anchor = 'start') =>
  `<text x="${x}" y="${y}" text-anchor="${anchor}">${escapeText(content)}</text>`
export const box = (x, y, width, height, fill) =>
  `<rect x="${x.toFixed(1)}" y="${y}" width="${width.toFixed(1)}" height="${height}" fill="${fill}"/>`

export function svg(width, height, title, parts) {
  const open = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="13">`
  return `${[open, `<title>${title}</title>`, box(0, 0, width, height, '#fff'), ...parts, '</svg>'].join('\n')}\n`
}

/** One line per `[label, colour, milliseconds for each second]`. What lies beyond `topMs` is drawn at the top. */
export function latencyChart(title, lines, topMs, marks) {
  const seconds = lines[0][2].length
  const x = (second) => 70 + (640 * second) / seconds
  const y = (ms) => 250 - (200 * Math.min(ms, topMs)) / topMs
  const grid = [0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
    box(x(0), y(share * topMs), x(seconds) - x(0), 1, '#ddd'),
    text(62, y(share * topMs) + 4, share === 1 ? 'gave up' : `${share * topMs} ms`, 'end')
  ])
  const ticks = Array.from({ length: seconds / 2 + 1 }, (_, tick) => text(x(2 * tick), 270, `${2 * tick} s`, 'middle'))
  const events = marks.flatMap(([second, label]) => [
    box(x(second), 36, 1, 214, '#999'),
    text(x(second) + 5, 44, label)
  ])
  const curves = lines.flatMap(([label, colour, values], index) => {
    const points = values.map((ms, second) => `${x(second + 0.5).toFixed(1)},${y(ms).toFixed(1)}`).join(' ')
    return [
      `<polyline points="${points}" fill="none" stroke="${colour}" stroke-width="2.5"/>`,
      box(70 + 220 * index, 288, 18, 4, colour),
      text(94 + 220 * index, 295, label)
    ]
  })
  return svg(740, 308, title, [text(390, 18, title, 'middle'), ...grid, ...ticks, ...events, ...curves])
}

/** One bar per `[label, ratio]`, on a log scale on which 1x is a tie. */
export function ratioChart(bars) {
  const x = (ratio) => 480 + 75 * Math.log2(Math.min(Math.max(ratio, 0.25), 16))
  const height = 60 + 22 * bars.length
  const grid = [0.25, 0.5, 1, 2, 4, 8, 16].flatMap((ratio) => [
    box(x(ratio), 30, 1, height - 52, ratio === 1 ? '#333' : '#ddd'),
    text(x(ratio), height - 6, `${ratio}x`, 'middle')
  ])
  const rows = bars.flatMap(([label, ratio], index) => [
    text(320, 48 + 22 * index, label, 'end'),
    box(Math.min(x(1), x(ratio)), 36 + 22 * index, Math.abs(x(ratio) - x(1)), 15, ratio >= 1 ? '#2b7bba' : '#d9622b'),
    text(Math.max(x(1), x(ratio)) + 5, 48 + 22 * index, `${ratio.toFixed(ratio < 10 ? 2 : 0)}x`)
  ])
  const title = 'How many times faster than the best peer'
  return svg(840, height, title, [text(480, 18, title, 'middle'), ...grid, ...rows])
}
