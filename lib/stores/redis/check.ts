// Finds the mistakes in a Redis set-up that no amount of waiting would cure.
import { createHash } from 'node:crypto'
import { StoreMisconfigured } from '../../options/errors.js'
import type { Connection } from './connection.js'
import { checkSource } from './script.js'

export const LACKS_RIGHT = /NOPERM|ACL failure|can't (run this command|access at least one)|has no permissions/i

const MISTAKES: readonly [RegExp, string][] = [
  [
    /WRONGPASS|NOAUTH|invalid password|without any password/i,
    'Redis did not accept the credentials. Give the client the right user name and password'
  ],
  [
    LACKS_RIGHT,
    'the Redis user lacks a permission. It needs the right to the keys under the prefix, and +eval +evalsha +time +mget +set +setrange +del'
  ],
  [/^MOVED /, 'Redis is a cluster of several nodes, but the client is a plain one. Use a cluster client'],
  [/cluster support disabled/, 'the client is a cluster client, but Redis is no cluster. Use a plain client'],
  [
    /unknown (Redis )?command|syntax error/i,
    'the server lacks a command. It must be Redis 6.2 or later, or Valkey, with scripts'
  ]
]

/**
 * Tries all that the store will do, on each of the keys. Resolves with the server's eviction policy, if it would evict.
 * An error that may pass by itself is thrown as it is.
 */
export async function checkSetUp(
  connection: Connection,
  keys: readonly string[],
  onProgress: () => void
): Promise<string | undefined> {
  if (connection.isClosed()) {
    throw new StoreMisconfigured('the Redis client is not connected. Await its connect() first, and do not close it')
  }
  try {
    if (!connection.isReady()) await connection.untilReady(onProgress)
    onProgress()
    const [memory] = await Promise.all([
      ...keys.map((key) => connection.evalSource(checkSource, [key], [])),
      tryBySha(connection, keys[0]!)
    ])
    return evictionPolicy(String(memory))
  } catch (error) {
    // A cluster client says only that it found no slots, and keeps the reason apart.
    const { message } = (error as { lastNodeError?: Error }).lastNodeError ?? (error as Error)
    const mistake = MISTAKES.find(([pattern]) => pattern.test(message))
    throw mistake === undefined ? error : new StoreMisconfigured(`${mistake[1]} (${message})`)
  }
}

/** Whether the server knows the script yet does not matter, only that we may ask. */
function tryBySha(connection: Connection, key: string): Promise<unknown> {
  const sha = createHash('sha1').update(checkSource).digest('hex')
  return connection.evalSha(sha, [key], []).catch((error: Error) => {
    if (!error.message.startsWith('NOSCRIPT')) throw error
  })
}

function evictionPolicy(memory: string): string | undefined {
  const policy = /^maxmemory_policy:(\S+)/m.exec(memory)?.[1]
  return policy === 'noeviction' || /^maxmemory:0\s/m.test(memory) ? undefined : policy
}
