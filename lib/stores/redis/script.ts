import { createHash } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { basename } from 'node:path'

function read(path: string): string {
  return readFileSync(new URL(`${path}.lua`, import.meta.url), 'utf8')
}

/** Redis runs a script's every definition on every call, so these are defined only when needed. */
const modules = [
  '../../algorithms/fixed-window',
  '../../algorithms/sliding-window',
  '../../algorithms/token-bucket',
  'leases'
].map((path) => `if name == '${basename(path)}' then\n${read(path)}end`)

export const source: string = [
  read('prelude'),
  `function define(name)\n${modules.join('\n')}\nend`,
  read('../../algorithms/partition'),
  read('value'),
  read('batch')
].join('\n')

export const sha: string = createHash('sha1').update(source).digest('hex')
