import {
  type Amendment,
  type Claim,
  neverFits,
  type Operation,
  type Question,
  type Result,
  refuses,
  uncounted
} from '../../algorithms/operation.js'
import { catchUp, conclude } from '../../algorithms/partition.js'
import { resume, resumeHolds } from '../../algorithms/resume.js'
import { isConcurrency } from '../../algorithms/rule.js'
import { isRefusal, MemoryStore } from '../memory/memory-store.js'

/** Decides during an outage. Under `onStoreError: 'local'` it carries on from the store's last answer for each caller. */
export class Fallback {
  readonly #memory: MemoryStore
  readonly #leaseMs: number

  constructor(maxKeys: number | undefined, leaseMs: number) {
    this.#leaseMs = leaseMs
    this.#memory = new MemoryStore(undefined, maxKeys)
  }

  /** Notes what the store answered. */
  remember(operation: Operation, results: readonly Result[], isGranted: boolean): void {
    for (let index = 0; index < results.length; index++) {
      const claim = operation.claims[index]!
      const result = results[index]!
      if (claim.rule.onStoreError !== 'local') continue
      const taken = isGranted && result.verdict === 'allowed' ? claim.cost : 0
      this.#memory.edit(claim, isRefusal(operation, result), (state, now) => {
        if (claim.rule.holds && claim.holder === undefined) state.held += taken
        if (isConcurrency(claim.rule)) resumeHolds(state, claim, result, claim.rule.leaseMs || this.#leaseMs, now)
        resume(state, claim, result, claim.rule.holds ? 0 : taken, now)
      })
    }
  }

  /** Takes in what could still be read from the store, where that is stricter than what is known here. */
  catchUp(claims: readonly Claim[], results: readonly Result[] | undefined): void {
    for (const [index, result] of (results ?? []).entries()) {
      const claim = claims[index]!
      if (claim.rule.onStoreError !== 'local') continue
      this.#memory.edit(claim, result.verdict !== 'allowed', (state, now) => {
        catchUp(state, claim, now)
        const blockedMs = Math.max(result.blockedMs, state.blockedUntil - now)
        if (result.used > state.used) resume(state, claim, result, 0, now)
        state.blockedUntil = now + blockedMs
        conclude(state, claim, 'allowed', false, now)
      })
    }
  }

  /** A hold of this process has ended. */
  release(claim: Claim): void {
    if (claim.rule.onStoreError !== 'local') return
    this.#memory.edit(claim, false, (state, now) => {
      catchUp(state, claim, now)
      state.held -= Math.min(claim.cost, state.held)
      conclude(state, claim, 'allowed', false, now)
    })
  }

  amend(amendment: Amendment): Result[] {
    return amendment.claims[0].rule.onStoreError === 'local' ? this.#runLocally(amendment) : []
  }

  answer({ kind, claims }: Question): Result[] {
    const results = claims.map(withoutCounting)
    const isRefused = claims.some((claim, index) => results[index] && refuses(claim, results[index].verdict))
    const local = claims.filter((_claim, index) => results[index] === undefined)
    // A call that is refused anyway must neither spend permits nor start a block.
    const counted = this.#runLocally(
      isRefused ? { kind: 'peek', claims: local.map((claim) => ({ ...claim, blockMs: 0 })) } : { kind, claims: local }
    )
    return results.map((result) => result ?? counted.shift()!)
  }

  #runLocally(operation: Operation): Result[] {
    return this.#memory.run(operation).map((result) => ({ ...result, isLocal: true }))
  }
}

/** Undefined for a claim that is counted in this process. */
function withoutCounting(claim: Claim): Result | undefined {
  const { onStoreError } = claim.rule
  if (onStoreError === 'local') return undefined
  if (neverFits(claim)) return uncounted('too-costly')
  return onStoreError === 'allow' ? uncounted('unchecked', claim.max) : uncounted('store-unavailable')
}
