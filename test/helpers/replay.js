import { spawnSync } from 'node:child_process'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'

const CLI = fileURLToPath(new URL('../../dist/cli.js', import.meta.url))

export const NOON = Date.UTC(2026, 2, 25, 12)

export function combinedLine(address, at = NOON, { path = '/', status = 200, more = '' } = {}) {
  const [, day, month, year, clock] = new Date(at).toUTCString().split(' ')
  return `${address} - - [${day}/${month}/${year}:${clock} +0000] "GET ${path} HTTP/1.1" ${status} 5 "-" "curl"${more}`
}

/** Runs the command in a folder with these files. A file is text, bytes, or a list of lines. `-` is standard input. */
export function replay(t, files, ...args) {
  const folder = mkdtempSync(join(tmpdir(), 'frp-replay-'))
  t.teardown(() => rmSync(folder, { recursive: true }))
  const contentOf = (file) => (Array.isArray(file) ? file.join('\n') : file)
  for (const [name, file] of Object.entries(files)) writeFileSync(join(folder, name), contentOf(file))
  const options = { cwd: folder, encoding: 'utf8', input: contentOf(files['-']) }
  return { folder, ...spawnSync(process.execPath, [CLI, 'replay', ...args], options) }
}

/** The JSON report on one log. */
export function reportOn(t, log, ...args) {
  const { stdout, stderr } = replay(t, { log }, 'log', '--json', ...args)
  if (stderr) throw new Error(stderr)
  return JSON.parse(stdout)
}
