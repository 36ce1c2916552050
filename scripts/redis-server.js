// Starts private Redis servers on loopback, for tests and benchmarks. REDIS_SERVER names another binary.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, mkdtempSync, rmSync } from 'node:fs'
import { createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'

export const ROOT = fileURLToPath(new URL('..', import.meta.url))
export const REDIS_HOME = join(ROOT, '.tools', 'redis')

const running = new Set()
process.on('exit', () => {
  for (const child of running) child.kill('SIGKILL')
})

export function findRedisServer() {
  const folders = [...process.env.PATH.split(delimiter), join(REDIS_HOME, 'bin')]
  const candidates = folders.flatMap((folder) => [join(folder, 'redis-server'), join(folder, 'valkey-server')])
  return process.env.REDIS_SERVER ?? candidates.find(existsSync)
}

export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address()
  await new Promise((resolve) => server.close(resolve))
  return port
}

export async function startRedis({ port, args = [] } = {}) {
  const binary = findRedisServer()
  if (binary === undefined) throw new Error('No redis-server found. Run: node scripts/setup.js --redis')
  port ??= await freePort()
  const dir = mkdtempSync(join(tmpdir(), 'frp-redis-'))
  const options = ['--port', port, '--bind', '127.0.0.1', '--save', '', '--dir', dir, ...args].map(String)
  const child = spawn(binary, options, { stdio: ['ignore', 'pipe', 'inherit'] })
  running.add(child)
  const exited = once(child, 'exit').finally(() => {
    running.delete(child)
    rmSync(dir, { recursive: true, force: true })
  })
  await new Promise((resolve, reject) => {
    let log = ''
    child.stdout.on('data', (text) => {
      log += text
      if (/ready to accept/i.test(log)) resolve()
    })
    exited.then(() => reject(new Error(`Redis did not start:\n${log}`)), reject)
  })
  return {
    host: '127.0.0.1',
    port,
    url: `redis://127.0.0.1:${port}`,
    freeze: () => child.kill('SIGSTOP'),
    thaw: () => child.kill('SIGCONT'),
    async stop() {
      child.kill('SIGKILL')
      await exited
    }
  }
}

/** Three masters with a third of the slots each. */
export async function startCluster() {
  const { Redis } = await import('ioredis')
  const nodes = []
  for (let index = 0; index < 3; index++) {
    const busPort = await freePort()
    nodes.push({ ...(await startRedis({ args: ['--cluster-enabled', 'yes', '--cluster-port', busPort] })), busPort })
  }
  const clients = nodes.map(({ url }) => new Redis(url))
  for (const [index, client] of clients.entries()) {
    await client.cluster('ADDSLOTSRANGE', index * 5462, Math.min(16383, (index + 1) * 5462 - 1))
    await client.cluster('SET-CONFIG-EPOCH', index + 1)
  }
  for (const { host, port, busPort } of nodes.slice(1)) await clients[0].cluster('MEET', host, port, busPort)
  for (const client of clients) {
    for (let tries = 0; !/cluster_state:ok/.test(await client.cluster('INFO')); tries++) {
      if (tries > 300) throw new Error('The cluster did not form')
      await sleep(100)
    }
    client.disconnect()
  }
  const seeds = nodes.map(({ host, port }) => ({ host, port }))
  return { nodes, seeds, stop: () => Promise.all(nodes.map((node) => node.stop())) }
}
