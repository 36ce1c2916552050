import { contentPolicy, htmlDocument } from '../dashboard/document.js'
import * as assets from './assets.js'
import type { Report } from './report.js'

export function asHtml(report: Report): string {
  // With no < in it, no text from a log can end the element.
  const data = JSON.stringify(report).replaceAll('<', '\\u003c')
  const head = `<meta http-equiv="content-security-policy" content="${contentPolicy(assets)}">
<script type="application/json" id="report">${data}</script>`
  return htmlDocument('Rate limit replay', assets, head)
}
