// Version 0.1.0, compiled from git history on first use.
import { execFileSync } from 'node:child_process'
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { dirname, join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { ROOT } from '../../scripts/redis-server.js'

const COMMIT = '6844492'
/** There it finds our dependencies, and git and coverage leave it out. */
const FOLDER = join(ROOT, 'node_modules', '.cache', `release-${COMMIT}`)

function compile() {
  const { transpile } = createRequire(import.meta.url)('typescript')
  mkdirSync(dirname(FOLDER), { recursive: true })
  const draft = mkdtempSync(`${FOLDER}-`)
  const input = execFileSync('git', ['archive', COMMIT, 'package.json', 'lib', 'types/fastify.ts'], { cwd: ROOT })
  execFileSync('tar', ['-x', '-C', draft], { input })
  const options = { target: 'es2023', module: 'esnext', verbatimModuleSyntax: true, useDefineForClassFields: false }
  for (const name of readdirSync(draft, { recursive: true }).filter((name) => name.endsWith('.ts'))) {
    const path = join(draft, name)
    writeFileSync(path.replace(/ts$/, 'js'), transpile(readFileSync(path, 'utf8'), options))
  }
  // A run that is cut short must not leave half a build for the next one to trust.
  renameSync(draft, FOLDER)
}

export function importRelease() {
  if (!existsSync(FOLDER)) compile()
  return import(pathToFileURL(join(FOLDER, 'lib', 'index.js')))
}
