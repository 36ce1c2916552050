import { existsSync } from 'node:fs'
import { isBuiltin } from 'node:module'
import { join } from 'node:path'
import { ROOT } from './redis-server.js'

export const NODE_HOME = join(ROOT, '.tools', 'node')

/** A Node that has node:sqlite: this one, the one that NODE_WITH_SQLITE names, or the one that the set-up installed. */
export function findNodeWithSqlite() {
  if (isBuiltin('node:sqlite')) return process.execPath
  return process.env.NODE_WITH_SQLITE ?? [join(NODE_HOME, 'bin', 'node')].find(existsSync)
}
