import { hash } from 'node:crypto'

export interface Assets {
  readonly script: string
  readonly style: string
}

/** Allows this script and this style, and nothing else. */
export function contentPolicy({ script, style }: Assets): string {
  const source = (text: string): string => `'sha256-${hash('sha256', text, 'base64')}'`
  return `default-src 'none'; script-src ${source(script)}; style-src ${source(style)}; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'`
}

/** One file that needs no other, and so works under any path. `title` and `head` are our own text, never a user's. */
export function htmlDocument(title: string, { script, style }: Assets, head = ''): string {
  return `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}</title>
${head}
<link rel="icon" href="data:,">
<style>${style}</style>
</head>
<body>
<noscript>This page needs JavaScript.</noscript>
<script type="module">${script}</script>
</body>
</html>
`
}
