import { createHash } from 'node:crypto'
import { readFileSync } from 'node:fs'

function read(path: string): string {
  return readFileSync(new URL(`${path}.lua`, import.meta.url), 'utf8')
}

/** Redis runs a script's every definition on every call, so these are defined only when needed. */
const modules = ['fixed-window', 'sliding-window', 'token-bucket', 'holds', 'offences'].map(
  (name) => `if name == '${name}' then\n${read(`../../algorithms/${name}`)}end`
)

export const source: string = [
  read('prelude'),
  `function define(name)\n${modules.join('\n')}\nend`,
  read('../../algorithms/partition'),
  read('value'),
  read('batch')
].join('\n')

export const sha: string = createHash('sha1').update(source).digest('hex')

export const boardSource: string = read('board')
export const boardSha: string = createHash('sha1').update(boardSource).digest('hex')

export const checkSource: string = read('check')
