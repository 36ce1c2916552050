// Installs the package as users do, from a tarball and from git, into empty projects, and limits a route there.
import { execFileSync } from 'node:child_process'
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { ROOT, startRedis } from './redis-server.js'

const run = (cwd, command, ...args) => execFileSync(command, args, { cwd, stdio: ['ignore', 'inherit', 'inherit'] })
const install = (cwd, ...packages) => run(cwd, 'npm', 'install', '--prefer-offline', '--loglevel=error', ...packages)
const { devDependencies } = JSON.parse(readFileSync(join(ROOT, 'package.json')))
const pinned = (...names) => names.map((name) => `${name}@${devDependencies[name]}`)

const APP = `
async function main() {
  const client = new Redis(process.argv[2])
  for (const store of [undefined, redisStore(client, { prefix: process.pid + ':', timeout: '5s' })]) {
    const app = Fastify().register(plugin, { store, onStoreError: 'deny' })
    app.register(dashboard, { prefix: '/limits', authorize: () => true })
    app.get('/', { config: { rateLimit: { max: 1, timeWindow: '1m' } } }, async () => 'ok')
    const statuses = [(await app.inject('/')).statusCode, (await app.inject('/')).statusCode].join()
    if (statuses !== '200,429') throw new Error(statuses)
    if ((await app.inject('/limits/api/overview')).json().policies.length !== 1) throw new Error('no overview')
  }
  client.disconnect()
}
main()`

const PROGRAMS = {
  'import.mjs': `import Fastify from 'fastify'; import plugin, { redisStore } from 'fastify-rate-policies'; import dashboard from 'fastify-rate-policies/dashboard'; import Redis from 'ioredis';${APP}`,
  'require.cjs': `const Fastify = require('fastify'), plugin = require('fastify-rate-policies'), { redisStore } = plugin, dashboard = require('fastify-rate-policies/dashboard'), Redis = require('ioredis');${APP}`
}
const CORE = `import { createLimiter } from 'fastify-rate-policies/core'
if (!createLimiter({ max: 1, timeWindow: '1m' }).acquireSync('key').allowed) throw new Error('refused')`
const LOG = '192.0.2.1 - - [05/Jan/2026:10:00:00 +0000] "GET / HTTP/1.1" 200 1\n'.repeat(2)
const TYPED = `import Fastify from 'fastify'; import plugin from 'fastify-rate-policies'
Fastify().register(plugin).get('/', { config: { rateLimit: 'a' } }, (request) => request.rateLimit?.remaining)`

const scratch = mkdtempSync(join(tmpdir(), 'frp-package-'))
const redis = await startRedis()
try {
  run(ROOT, 'npm', 'pack', '--loglevel=error', '--pack-destination', scratch)
  const tarball = join(scratch, readdirSync(scratch)[0])
  run(ROOT, 'npx', 'publint', '--strict', tarball)
  run(ROOT, 'npx', 'attw', '--profile', 'esm-only', '--format', 'ascii', tarball)

  // The git install also gets the oldest Fastify that we support.
  const sources = { tarball: [tarball, ...pinned('fastify')], git: [`git+${pathToFileURL(ROOT)}`, 'fastify@5.0.0'] }
  for (const [name, [source, fastify]] of Object.entries(sources)) {
    const project = join(scratch, name)
    mkdirSync(project)
    const files = {
      'package.json': '{ "private": true }',
      'core.mjs': CORE,
      'access.log': LOG,
      'typed.mts': TYPED,
      ...PROGRAMS
    }
    for (const [file, text] of Object.entries(files)) writeFileSync(join(project, file), text)
    install(project, source)
    run(project, process.execPath, 'core.mjs')
    run(
      project,
      'npx',
      '--no',
      'fastify-rate-policies',
      'replay',
      'access.log',
      '--limit',
      '1/1m',
      '--html',
      'report.html'
    )
    install(project, fastify, ...pinned('ioredis', '@types/node'))
    for (const file of Object.keys(PROGRAMS)) run(project, process.execPath, file, redis.url)
    if (name === 'tarball') {
      const tsc = join(ROOT, 'node_modules/typescript/bin/tsc')
      run(
        project,
        process.execPath,
        tsc,
        '--noEmit',
        '--strict',
        '--module',
        'nodenext',
        '--types',
        'node',
        '--skipLibCheck',
        'typed.mts'
      )
    }
    console.log(
      `Installed from ${name}: core and the command run without Fastify, and import and require limit on memory and Redis`
    )
  }
} finally {
  await redis.stop()
  rmSync(scratch, { recursive: true, force: true })
}
