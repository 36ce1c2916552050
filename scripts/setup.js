// Makes a fresh clone ready: dependencies, a current build and the programs that its flags name.
import { spawnSync } from 'node:child_process'
import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { findChromium } from './chromium.js'
import { findNodeWithSqlite, NODE_HOME } from './node-with-sqlite.js'
import { findPostgres } from './postgres-server.js'
import { findRedisServer, REDIS_HOME, ROOT } from './redis-server.js'

const changedAt = (path) => statSync(join(ROOT, path), { throwIfNoEntry: false })?.mtimeMs ?? 0
const succeeds = (command, ...args) =>
  spawnSync(command, args, { cwd: ROOT, stdio: ['ignore', 2, 2], shell: process.platform === 'win32' }).status === 0

function fail(message) {
  console.error(message)
  process.exit(1)
}

if (changedAt('node_modules/.package-lock.json') < changedAt('package-lock.json') - 5000) {
  if (!succeeds('npm', 'ci', '--include=dev', '--ignore-scripts')) fail('npm ci failed')
}

const sources = readdirSync(join(ROOT, 'lib'), { recursive: true }).map((path) => join('lib', path))
if ([...sources, 'types/fastify.ts'].some((path) => changedAt(path) > changedAt('dist/.built'))) {
  if (!succeeds('node', 'scripts/build.js')) fail('The build failed')
}

// It is compiled only here, as that can take minutes and an install from git does not need it.
if (
  process.argv.includes('--sql') &&
  changedAt('node_modules/better-sqlite3/build/Release/better_sqlite3.node') === 0
) {
  process.env.JOBS ??= 'max'
  if (!succeeds('npm', 'run', 'install', '--prefix', 'node_modules/better-sqlite3'))
    fail('better-sqlite3 did not build')
}

const fromConda = (home, name) =>
  succeeds('micromamba', 'create', '-y', '-q', '-p', home, '--override-channels', '-c', 'conda-forge', name)
const fromDebian = (...names) =>
  process.getuid?.() === 0 && succeeds('apt-get', 'update') && succeeds('apt-get', 'install', '-y', ...names)

const PROGRAMS = {
  '--redis': {
    find: findRedisServer,
    install: () => fromConda(REDIS_HOME, 'redis-server') || fromDebian('redis-server'),
    debian: 'redis-server',
    homebrew: 'redis'
  },
  '--sql': {
    find: findPostgres,
    install: () => fromDebian('postgresql', 'pgbouncer'),
    debian: 'postgresql pgbouncer',
    homebrew: 'postgresql pgbouncer'
  },
  '--node-sqlite': {
    find: findNodeWithSqlite,
    install: () => fromConda(NODE_HOME, 'nodejs=24'),
    advice: 'The tests of node:sqlite need Node 22.13 or later. Run them on one, or name it in NODE_WITH_SQLITE'
  },
  '--goaccess': {
    find: () => (succeeds('goaccess', '--version') ? 'goaccess' : undefined),
    install: () => fromDebian('goaccess'),
    debian: 'goaccess',
    homebrew: 'goaccess'
  },
  '--chromium': {
    find: findChromium,
    install: () => fromDebian('chromium'),
    debian: 'chromium',
    homebrew: '--cask google-chrome'
  }
}

for (const [flag, { find, install, debian, homebrew, advice }] of Object.entries(PROGRAMS)) {
  if (!process.argv.includes(flag) || find() !== undefined || install()) continue
  const command = process.platform === 'darwin' ? `brew install ${homebrew}` : `sudo apt-get install ${debian}`
  fail(advice ?? `The tests and benchmarks need ${debian}. Run: ${command}`)
}
