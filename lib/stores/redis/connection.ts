import { type EventEmitter, once } from 'node:events'
import { InvalidClient, showType } from '../../options/errors.js'
import { isRecord } from '../../options/validate.js'

/** An ioredis or iovalkey client or cluster, or a node-redis one of version 5 or later. */
export type RedisClient = { status: string; evalsha: unknown } | { isOpen: boolean; withTypeMapping: unknown }

type Evaluate = (script: string, keys: string[], args: string[]) => Promise<Buffer>

/** What differs between the clients. */
export interface Connection {
  readonly isCluster: boolean
  /** What the client itself puts before every key. */
  readonly keyPrefix: string
  /** It is not trying to connect, and will not by itself. */
  isClosed(): boolean
  isReady(): boolean
  /** Rejects with the client's next error, if that comes first. */
  untilReady(onConnect: () => void): Promise<unknown>
  readonly evalSource: Evaluate
  readonly evalSha: Evaluate
}

interface IoCommand {
  reject(error: Error): void
}

interface IoRedis extends EventEmitter {
  status: string
  isCluster?: boolean
  options: { keyPrefix?: string }
  sendCommand(command: IoCommand): unknown
  evalBuffer(script: string, keyCount: number, keys: string[], args: string[]): Promise<Buffer>
  evalshaBuffer(sha: string, keyCount: number, keys: string[], args: string[]): Promise<Buffer>
}

interface NodeRedis extends EventEmitter {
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
  throw new InvalidClient(
    'redisStore',
    `expected an ioredis, iovalkey or node-redis 5+ client, but got ${showType(client)}${advice}`
  )
}

/** NOSCRIPT means that nothing ran, so it is safe to send the call again with the script. */
export function runScript(
  connection: Connection,
  { sha, source }: { sha: string; source: string },
  keys: string[],
  args: string[],
  onProgress: () => void
): Promise<Buffer> {
  return connection.evalSha(sha, keys, args).catch((error: Error) => {
    if (!error.message.startsWith('NOSCRIPT')) throw error
    onProgress()
    return connection.evalSource(source, keys, args)
  })
}

function untilReady(client: EventEmitter, onConnect: () => void): Promise<unknown> {
  client.once('connect', onConnect)
  return once(client, 'ready').finally(() => client.off('connect', onConnect))
}

function connectIoRedis(client: IoRedis): Connection {
  const sender = client.isCluster ? directSender(client) : client
  return {
    isCluster: client.isCluster === true,
    keyPrefix: client.options.keyPrefix ?? '',
    isClosed: () => client.status === 'end',
    // A lazyConnect client waits for its first command.
    isReady: () => client.status === 'ready' || client.status === 'wait',
    untilReady: (onConnect) => untilReady(client, onConnect),
    evalSource: (script, keys, args) => sender.evalBuffer(script, keys.length, keys, args),
    evalSha: (sha, keys, args) => sender.evalshaBuffer(sha, keys.length, keys, args)
  }
}

/**
 * A view of a cluster client without two of its habits. It would answer TRYAGAIN by waiting and sending the same again,
 * which looks like silence. And iovalkey's auto-pipelining sorts scripts by their hash instead of their keys.
 */
function directSender(cluster: IoRedis): IoRedis {
  const sendCommand = (command: IoCommand): unknown => {
    const rejectNow = command.reject.bind(command)
    const reply = cluster.sendCommand(command)
    const redirect = command.reject.bind(command)
    command.reject = (error) => (error.message.startsWith('TRYAGAIN') ? rejectNow(error) : redirect(error))
    return reply
  }
  const options = { ...cluster.options, enableAutoPipelining: false }
  return Object.create(cluster, { sendCommand: { value: sendCommand }, options: { value: options } }) as IoRedis
}

function connectNodeRedis(client: NodeRedis): Connection {
  const binary = client.withTypeMapping({ [BLOB_STRING]: Buffer })
  return {
    isCluster: 'masters' in client,
    keyPrefix: String(client.options?.keyPrefix ?? ''),
    isClosed: () => !client.isOpen,
    isReady: () => client.isReady ?? client.isOpen,
    untilReady: (onConnect) => untilReady(client, onConnect),
    evalSource: (script, keys, args) => binary.eval(script, { keys, arguments: args }),
    evalSha: (sha, keys, args) => binary.evalSha(sha, { keys, arguments: args })
  }
}
