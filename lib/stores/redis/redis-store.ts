import { randomBytes } from 'node:crypto'
import { type Amendment, type Claim, copyClaim, refuses } from '../../algorithms/claim.js'
import type { Rule } from '../../algorithms/rule.js'
import { InvalidOption } from '../../options/errors.js'
import * as schemas from '../../options/schemas.js'
import { validate } from '../../options/validate.js'
import { ignore, type MaybePromise } from '../../support/maybe-promise.js'
import type { Unsubscribe } from '../../support/shared-listener.js'
import { type Store, type StoreEvent, StoreEvents } from '../store.js'
import { type Action, MOST_CLAIMS, undoing } from './batch.js'
import { type Connection, connect, type RedisClient } from './connection.js'
import { Holdings } from './holdings.js'
import { defeatsTags, Keys, TAGS, tagOf } from './keys.js'
import { Lane } from './lane.js'
import { RefusalCache } from './refusal-cache.js'

/** Counters in Redis, shared by every process with the same prefix. The client stays yours to close. */
export function redisStore(client: RedisClient, options: schemas.RedisStoreOptions = {}): Store {
  const connection = connect(client)
  const { prefix = 'frp:', timeout = 250, leaseTime = 30_000 } = validate(schemas.redisStore, options, 'redisStore')
  if (connection.isCluster && defeatsTags(connection.keyPrefix + prefix)) {
    throw new InvalidOption('redisStore', 'on a cluster, prefix must not contain {}, which turns hash tags off')
  }
  return new RedisStore(connection, new Keys(prefix), timeout, leaseTime)
}

class RedisStore implements Store {
  readonly shared = true
  readonly #keys: Keys
  readonly #leaseMs: number
  /** One for a plain server, one per tag on a cluster. */
  readonly #lanes: Lane[]
  readonly #events = new StoreEvents()
  readonly #refusals = new RefusalCache()
  readonly #holdings = new Map<number, Holdings>()

  constructor(connection: Connection, keys: Keys, timeoutMs: number, leaseMs: number) {
    this.#keys = keys
    this.#leaseMs = leaseMs
    const storeId = randomBytes(9).toString('base64url')
    const onChange = (outage: Error | undefined): void => this.#onLaneChange(outage)
    this.#lanes = Array.from(
      { length: connection.isCluster ? TAGS.length : 1 },
      (_, tag) => new Lane({ connection, timeoutMs, leaseMs, replyKey: keys.ofReplies(tag, storeId), onChange })
    )
  }

  take(claims: readonly Claim[]): MaybePromise<void> {
    if (claims.length > MOST_CLAIMS)
      throw new InvalidOption('redisStore', `at most ${MOST_CLAIMS} limits may apply to one call`)
    const keys = claims.map((claim) => this.#keys.ofClaim(claim))
    if (this.#refusals.answer(claims, keys)) return
    for (const claim of claims) if (claim.rule.holds) claim.holder = this.#holdingsOf(claim.rule).holder
    const lane = this.#laneOf(claims[0]!)
    if (claims.length > 1 && claims.some((claim) => this.#laneOf(claim) !== lane)) return this.#takeApart(claims, keys)
    return new Promise((resolve, reject) => {
      const onAnswer = (): void => {
        this.#afterTake(claims, keys)
        resolve()
      }
      lane.submit({ action: 'take', claims, keys, amount: 0, resolve: onAnswer, reject })
    })
  }

  async peek(claims: readonly Claim[]): Promise<void> {
    await Promise.all(this.#groupByLane(claims).map((group) => this.#submit('peek', group)))
  }

  amend(claim: Claim, amendment: Amendment, amount: number): Promise<void> {
    const key = this.#keys.ofClaim(claim)
    // An update may have changed the rule's lease time since the take.
    for (const holdings of claim.rule.holds ? this.#holdings.values() : []) {
      if (amendment === 'release') holdings.remove(key, claim)
      if (amendment === 'reset') holdings.forget(key)
    }
    return this.#submit(amendment, [claim], amount).finally(this.#refusals.amending(key))
  }

  watch(listener: (event: StoreEvent) => void): Unsubscribe {
    return this.#events.watch(listener)
  }

  #afterTake(claims: readonly Claim[], keys: readonly string[]): void {
    this.#refusals.learn(claims, keys)
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index]!
      if (claim.rule.holds && claim.cost > 0 && claim.verdict === 'allowed' && !claims.some(refuses)) {
        this.#holdingsOf(claim.rule).add(keys[index]!, claim)
      }
    }
  }

  /** No script can span cluster slots, so each slot is asked apart, and undone if another refuses or fails. */
  async #takeApart(claims: readonly Claim[], keys: readonly string[]): Promise<void> {
    const groups = this.#groupByLane(claims)
    const results = await Promise.allSettled(groups.map((group) => this.#submit('take', group)))
    const failure = results.find((result) => result.status === 'rejected')
    if (failure !== undefined || claims.some(refuses)) {
      const charged = groups.filter((group, index) => results[index]!.status === 'fulfilled' && !group.some(refuses))
      const undone = charged.flat().filter((claim) => claim.verdict === 'allowed')
      await Promise.allSettled(undone.map((claim) => this.#undo(claim)))
    }
    if (failure !== undefined) throw failure.reason
    this.#afterTake(claims, keys)
  }

  #undo(claim: Claim): Promise<void> {
    const charged = [copyClaim(claim)]
    claim.remaining += claim.cost
    if (claim.remaining === claim.max) claim.resetMs = claim.waitMs = 0
    const { action, amount } = undoing(claim)
    return this.#submit(action, charged, amount)
  }

  #submit(action: Action, claims: readonly Claim[], amount = 0): Promise<void> {
    const keys = claims.map((claim) => this.#keys.ofClaim(claim))
    return new Promise((resolve, reject) => {
      this.#laneOf(claims[0]!).submit({ action, claims, keys, amount, resolve, reject })
    })
  }

  #laneOf(claim: Claim): Lane {
    return this.#lanes[this.#lanes.length > 1 ? tagOf(claim.key) : 0]!
  }

  #groupByLane(claims: readonly Claim[]): Claim[][] {
    const lanes = new Set(claims.map((claim) => this.#laneOf(claim)))
    return [...lanes].map((lane) => claims.filter((claim) => this.#laneOf(claim) === lane))
  }

  #holdingsOf(rule: Rule): Holdings {
    const leaseMs = rule.leaseMs || this.#leaseMs
    let holdings = this.#holdings.get(leaseMs)
    if (holdings === undefined) {
      holdings = new Holdings(leaseMs, (claim, permits) => this.#submit('renew', [claim], permits).catch(ignore))
      this.#holdings.set(leaseMs, holdings)
    }
    return holdings
  }

  #onLaneChange(outage: Error | undefined): void {
    if (outage !== undefined) {
      this.#events.emit({ state: 'down', error: outage })
      return
    }
    // Redis may have come back empty.
    for (const holdings of this.#holdings.values()) holdings.renewAll()
    if (this.#lanes.every((lane) => lane.outage === undefined)) this.#events.emit({ state: 'up' })
  }
}
