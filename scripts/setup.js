// Makes a fresh clone ready: dependencies, a current build and, with --redis, a Redis server to start.
import { spawnSync } from 'node:child_process'
import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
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

if (process.argv.includes('--redis') && findRedisServer() === undefined) {
  const installed =
    succeeds(
      'micromamba',
      'create',
      '-y',
      '-q',
      '-p',
      REDIS_HOME,
      '--override-channels',
      '-c',
      'conda-forge',
      'redis-server'
    ) ||
    (process.getuid?.() === 0 && succeeds('apt-get', 'update') && succeeds('apt-get', 'install', '-y', 'redis-server'))
  if (!installed) {
    const command = process.platform === 'darwin' ? 'brew install redis' : 'sudo apt-get install redis-server'
    fail(`The tests and benchmarks need redis-server or valkey-server on PATH. Run: ${command}`)
  }
}
