// Makes a fresh clone ready: dependencies, a current build and the programs that its flags name.
import { spawnSync } from 'node:child_process'
import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { findChromium } from './chromium.js'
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
  '--chromium': {
    find: findChromium,
    install: () => fromDebian('chromium'),
    debian: 'chromium',
    homebrew: '--cask google-chrome'
  }
}

for (const [flag, { find, install, debian, homebrew }] of Object.entries(PROGRAMS)) {
  if (!process.argv.includes(flag) || find() !== undefined || install()) continue
  const command = process.platform === 'darwin' ? `brew install ${homebrew}` : `sudo apt-get install ${debian}`
  fail(`The tests and benchmarks need ${debian}. Run: ${command}`)
}
