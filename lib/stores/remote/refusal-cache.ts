import { asksTheSame, type Claim, partitionOf, type Result, refuses } from '../../algorithms/operation.js'
import { monotonicMs } from '../../support/timers.js'
import { ownCopy } from './own-copy.js'

const LIFETIME_MS = 1000
const CAPACITY = 10_000

interface Entry {
  readonly claim: Claim
  readonly result: Result
  readonly heardAt: number
}

/** Answers repeats of a refused take without the store, with the results that the store gave. */
export class RefusalCache {
  readonly #entries = new Map<string, Entry>()
  /** Amendments on their way, per partition. A result that was given before one of them is already out of date. */
  readonly #amending = new Map<string, number>()
  #lastRefusalAt = 0

  answer(claims: readonly Claim[]): Result[] | undefined {
    if (this.#entries.size === 0) return undefined
    const now = monotonicMs()
    if (now - this.#lastRefusalAt >= LIFETIME_MS) this.#entries.clear()
    const entries: Entry[] = []
    for (const claim of claims) {
      const entry = this.#entries.get(partitionOf(claim))
      if (entry === undefined || !stillAnswers(entry, claim, now - entry.heardAt)) return undefined
      entries.push(entry)
    }
    if (!entries.some(({ claim, result }) => isLasting(claim, result))) return undefined
    return entries.map(({ result, heardAt }) => aged(result, now - heardAt))
  }

  /** Keeps a refused take's results, those of its other claims too, and keeps what it has up to date. */
  learn(claims: readonly Claim[], results: readonly Result[], isGranted: boolean): void {
    const isRefused = !isGranted && claims.some((claim, index) => isLasting(claim, results[index]!))
    if (!isRefused && this.#entries.size === 0) return
    const heardAt = monotonicMs()
    if (isRefused) this.#lastRefusalAt = heardAt
    if (this.#entries.size >= CAPACITY) this.#entries.clear()
    for (const [index, claim] of claims.entries()) {
      const partition = partitionOf(claim)
      if (this.#amending.has(partition) || !(isRefused || this.#entries.has(partition))) continue
      const copy = ownCopy(claim)
      this.#entries.set(partitionOf(copy), { claim: copy, result: results[index]!, heardAt })
    }
  }

  /** Forgets the partition. Call the result when the store has answered. */
  amending(claim: Claim): () => void {
    const partition = partitionOf(claim)
    this.#entries.delete(partition)
    this.#amending.set(partition, (this.#amending.get(partition) ?? 0) + 1)
    return () => {
      const left = this.#amending.get(partition)! - 1
      if (left > 0) this.#amending.set(partition, left)
      else this.#amending.delete(partition)
    }
  }
}

/** A refusal that only time, or an amendment, can end. One that held permits have a part in ends with their release. */
function isLasting(claim: Claim, { verdict, used, waitMs }: Result): boolean {
  if (!refuses(claim, verdict) || waitMs <= 0 || claim.rule.queued) return false
  // Where refusals lead to a block, the store must count each.
  return verdict === 'blocked' || (claim.blockMs === 0 && used + claim.cost > claim.max)
}

function stillAnswers({ claim: known, result }: Entry, claim: Claim, ageMs: number): boolean {
  if (ageMs >= LIFETIME_MS || !asksTheSame(known, claim)) return false
  if (result.verdict === 'allowed') return result.remaining >= claim.cost
  return claim.rule.shadow || (isLasting(known, result) && ageMs < result.waitMs)
}

function aged(result: Result, ageMs: number): Result {
  const less = (ms: number): number => (ms > 0 ? Math.max(0, ms - ageMs) : ms)
  const { waitMs, emptyMs, blockedMs, at } = result
  return { ...result, waitMs: less(waitMs), emptyMs: less(emptyMs), blockedMs: less(blockedMs), at: at + ageMs }
}
