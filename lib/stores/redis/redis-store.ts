import { randomBytes } from 'node:crypto'
import type { Claim, Operation, Result } from '../../algorithms/operation.js'
import { InvalidOption } from '../../options/errors.js'
import * as schemas from '../../options/schemas.js'
import { validate } from '../../options/validate.js'
import type { Board } from '../board.js'
import type { Backend, BatchContext } from '../remote/backend.js'
import { runInParts } from '../remote/in-parts.js'
import { RemoteStore } from '../remote/remote-store.js'
import { type Store, StoreEvents } from '../store.js'
import { MOST_CLAIMS, ScriptBatch, Sequence } from './batch.js'
import { checkSetUp } from './check.js'
import { type Connection, connect, type RedisClient, runScript } from './connection.js'
import { defeatsTags, Keys, TAGS, tagOf } from './keys.js'
import { RedisBoard } from './redis-board.js'
import { sha, source } from './script.js'

type Results = readonly (readonly Result[])[]

/** Counters in Redis, shared by every process with the same prefix. The client stays yours to close. */
export function redisStore(client: RedisClient, options: schemas.RedisStoreOptions = {}): Store {
  const connection = connect(client)
  const { prefix = 'frp:', ...remoteOptions } = validate(schemas.redisStore, options, 'redisStore')
  if (connection.isCluster && defeatsTags(connection.keyPrefix + prefix)) {
    throw new InvalidOption('redisStore', 'on a cluster, prefix must not contain {}, which turns hash tags off')
  }
  const events = new StoreEvents()
  return new RemoteStore(new RedisBackend(connection, new Keys(prefix), events), remoteOptions, events)
}

class RedisBackend implements Backend {
  readonly batchSize = MOST_CLAIMS
  readonly maxBatches = 256
  readonly board: Board
  readonly #connection: Connection
  readonly #keys: Keys
  readonly #events: StoreEvents
  readonly #id = randomBytes(9).toString('base64url')
  /** By tag. A reply key is used again only when the client can no longer resend the batch that had it. */
  readonly #freeReplyKeys: string[][] = TAGS.map(() => [])
  #replyKeyCount = 0
  #sequence = 0
  /** A script's keys must share a tag. A clustered database behind one endpoint says so only when it is tried. */
  #hasSlots: boolean
  #hasWorked = false
  /** How far Redis's clock is ahead of ours, once that has been enough to matter to a calendar. */
  #clockAheadMs = 0
  readonly #checks = new Map<number, Promise<void>>()

  constructor(connection: Connection, keys: Keys, events: StoreEvents) {
    this.#connection = connection
    this.#keys = keys
    this.board = new RedisBoard(connection, keys)
    this.#events = events
    this.#hasSlots = connection.isCluster
  }

  shardOf({ key }: Claim): number {
    return this.#hasSlots ? tagOf(key) : 0
  }

  /** True until the set-up check has passed, as that waits for the client itself, to hear why it cannot connect. */
  isReady(): boolean {
    return !this.#hasWorked || this.#connection.isReady()
  }

  didNotRun({ message }: Error): boolean {
    return /\b(OOM|READONLY|LOADING|MISCONF|NOREPLICAS)\b/.test(message)
  }

  async read(operations: readonly Operation[], context: BatchContext): Promise<Results> {
    return operations.length === 0 ? [] : this.#runScript(operations, Sequence.readOnly, undefined, context)
  }

  async run(operations: readonly Operation[], context: BatchContext): Promise<Results> {
    if (!this.#hasWorked) await this.#check(context)
    const freeReplyKeys = this.#freeReplyKeys[context.shard]!
    const replyKey =
      freeReplyKeys.pop() ?? this.#keys.ofOwn(context.shard, `reply:${this.#id}:${this.#replyKeyCount++}`)
    try {
      const results = await this.#runScript(operations, ++this.#sequence, replyKey, context)
      freeReplyKeys.push(replyKey)
      return results
    } catch (error) {
      const [code] = (error as Error).message.split(' ')
      if (code !== 'CROSSSLOT' && code !== 'TRYAGAIN') throw error
      // Nothing ran. While a slot migrates, Redis serves only calls with a single key.
      if (code === 'CROSSSLOT') this.#hasSlots = true
      freeReplyKeys.push(replyKey)
      context.onProgress()
      return Promise.all(operations.map((operation) => this.#runKeyByKey(operation, context)))
    }
  }

  #runKeyByKey(operation: Operation, context: BatchContext): Promise<readonly Result[]> {
    const runPart = async (part: Operation): Promise<readonly Result[]> => {
      const [results] = await this.#runScript([part], Sequence.none, undefined, context)
      context.onProgress()
      return results!
    }
    return runInParts(operation, (claim) => claim, runPart)
  }

  async #runScript(
    operations: readonly Operation[],
    sequence: number,
    replyKey: string | undefined,
    context: BatchContext
  ): Promise<Results> {
    const batch = new ScriptBatch(operations, this.#keys, Date.now() + this.#clockAheadMs)
    if (replyKey !== undefined) batch.keys.push(replyKey)
    const args = batch.args(sequence)
    try {
      return batch.decode(await runScript(this.#connection, { sha, source }, batch.keys, args, context.onProgress))
    } catch (error) {
      const [code, time] = (error as Error).message.split(' ')
      if (code !== 'CLOCK') throw error
      this.#clockAheadMs = Number(time) - Date.now()
      context.onProgress()
      return this.#runScript(operations, sequence, replyKey, context)
    }
  }

  /** Batches that come meanwhile share one check. A plain client must reach every tag, a cluster client only its own. */
  async #check({ shard, onProgress }: BatchContext): Promise<void> {
    if (!this.#checks.has(shard)) {
      const tags = this.#connection.isCluster ? [shard] : [...TAGS.keys()]
      const keys = tags.map((tag) => this.#keys.ofOwn(tag, 'check'))
      const check = checkSetUp(this.#connection, keys, onProgress)
        .then((policy) => {
          this.#hasWorked = true
          if (policy !== undefined) this.#events.emit({ state: 'evicting', policy })
        })
        .finally(() => this.#checks.delete(shard))
      this.#checks.set(shard, check)
    }
    await this.#checks.get(shard)
    onProgress()
  }
}
