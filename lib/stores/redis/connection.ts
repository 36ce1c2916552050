import { InvalidClient, showType } from '../../options/errors.js'
import { isRecord } from '../../options/validate.js'
import { sha, source } from './script.js'

/** An ioredis or iovalkey client or cluster, or a node-redis one of version 5 or later. */
export type RedisClient = { status: string; evalsha: unknown } | { isOpen: boolean; withTypeMapping: unknown }

/** What differs between the clients. */
export interface Connection {
  readonly isCluster: boolean
  /** What the client itself puts before every key. */
  readonly keyPrefix: string
  isReady(): boolean
  run(keys: string[], args: string[]): Promise<Buffer>
}

type Evaluate = (script: string, keys: string[], args: string[]) => Promise<Buffer>

interface IoRedis {
  status: string
  isCluster?: boolean
  options: { keyPrefix?: string }
  evalBuffer(script: string, keyCount: number, keys: string[], args: string[]): Promise<Buffer>
  evalshaBuffer(sha: string, keyCount: number, keys: string[], args: string[]): Promise<Buffer>
}

interface NodeRedis {
  isOpen: boolean
  isReady?: boolean
  options?: { keyPrefix?: string }
  withTypeMapping(mapping: Record<number, unknown>): NodeRedis
  eval(script: string, input: { keys: string[]; arguments: string[] }): Promise<Buffer>
  evalSha(sha: string, input: { keys: string[]; arguments: string[] }): Promise<Buffer>
}

const BLOB_STRING = '$'.charCodeAt(0)

export function connect(client: unknown): Connection {
  if (isRecord(client) && typeof client.evalshaBuffer === 'function' && typeof client.status === 'string') {
    return connectIoRedis(client as unknown as IoRedis)
  }
  if (isRecord(client) && typeof client.withTypeMapping === 'function') {
    return connectNodeRedis(client as unknown as NodeRedis)
  }
  const advice = client === undefined ? '. With @fastify/redis, await its register before reading app.redis' : ''
  throw new InvalidClient(`expected an ioredis, iovalkey or node-redis 5+ client, but got ${showType(client)}${advice}`)
}

function connectIoRedis(client: IoRedis): Connection {
  return {
    isCluster: client.isCluster === true,
    keyPrefix: client.options.keyPrefix ?? '',
    // A lazyConnect client waits for its first command.
    isReady: () => client.status === 'ready' || client.status === 'wait',
    run: loadingScript(
      (script, keys, args) => client.evalshaBuffer(script, keys.length, keys, args),
      (script, keys, args) => client.evalBuffer(script, keys.length, keys, args)
    )
  }
}

function connectNodeRedis(client: NodeRedis): Connection {
  const binary = client.withTypeMapping({ [BLOB_STRING]: Buffer })
  return {
    isCluster: 'masters' in client,
    keyPrefix: String(client.options?.keyPrefix ?? ''),
    isReady: () => client.isReady ?? client.isOpen,
    run: loadingScript(
      (script, keys, args) => binary.evalSha(script, { keys, arguments: args }),
      (script, keys, args) => binary.eval(script, { keys, arguments: args })
    )
  }
}

/** NOSCRIPT means that nothing ran, so it is safe to send the batch again with the script. */
function loadingScript(bySha: Evaluate, bySource: Evaluate): Connection['run'] {
  return (keys, args) =>
    bySha(sha, keys, args).catch((error: Error) => {
      if (error.message.startsWith('NOSCRIPT')) return bySource(source, keys, args)
      throw error
    })
}
