const escapeText = (text) => text.replaceAll('&', '&amp;').replaceAll('<', '&lt;')

export const text = (x, y, content, anchor = 'start') =>
  `<text x="${x}" y="${y}" text-anchor="${anchor}">${escapeText(content)}</text>`
export const box = (x, y, width, height, fill) =>
  `<rect x="${x.toFixed(1)}" y="${y}" width="${width.toFixed(1)}" height="${height}" fill="${fill}"/>`

export function svg(width, height, title, parts) {
  const open = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="13">`
  return `${[open, `<title>${title}</title>`, box(0, 0, width, height, '#fff'), ...parts, '</svg>'].join('\n')}\n`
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
