import { createHash } from 'node:crypto'
import { readFileSync } from 'node:fs'

function read(path: string): string {
  return readFileSync(new URL(`${path}.lua`, import.meta.url), 'utf8')
}

/** Redis runs a script's every definition on every call, so each algorithm is a function that runs when needed. */
const algorithms = ['fixed-window', 'sliding-window', 'token-bucket', 'concurrency'].map(
  (name) => `if name == '${name}' then\n${read(`../../algorithms/${name}`)}end`
)

export const source: string = [
  read('prelude'),
  `function define(name)\n${algorithms.join('\n')}\nend`,
  read('../../algorithms/partition'),
  read('value'),
  read('batch')
].join('\n')

export const sha: string = createHash('sha1').update(source).digest('hex')
