import { type Claim, copyClaim, refuses } from '../../algorithms/claim.js'
import { monotonicMs } from '../../support/timers.js'

const LIFETIME_MS = 1000
const CAPACITY = 10_000

/** Answers repeats of a refused request without Redis, with the answers that Redis gave. */
export class RefusalCache {
  readonly #entries = new Map<string, { claim: Claim; at: number }>()
  /** Amendments on their way, per key. An answer that was given before one of them is already out of date. */
  readonly #amending = new Map<string, number>()
  #lastRefusalAt = 0

  /** Returns true if it wrote a refusal into the claims. */
  answer(claims: readonly Claim[], keys: readonly string[]): boolean {
    if (this.#entries.size === 0) return false
    const now = monotonicMs()
    if (now - this.#lastRefusalAt >= LIFETIME_MS) this.#entries.clear()
    let isRefused = false
    for (let index = 0; index < claims.length; index++) {
      const entry = this.#entries.get(keys[index]!)
      if (entry === undefined || !stillAnswers(entry.claim, now - entry.at, claims[index]!)) return false
      isRefused ||= isLasting(entry.claim)
    }
    if (!isRefused) return false
    claims.forEach((claim, index) => {
      const { claim: known, at } = this.#entries.get(keys[index]!)!
      claim.verdict = known.verdict
      claim.remaining = known.remaining
      claim.resetMs = Math.max(0, known.resetMs - (now - at))
      claim.waitMs = known.waitMs > 0 ? Math.max(0, known.waitMs - (now - at)) : known.waitMs
    })
    return true
  }

  /** Keeps a refused request's answers, those of its other limits too, and keeps what it has up to date. */
  learn(claims: readonly Claim[], keys: readonly string[]): void {
    const isRefused = claims.some(isLasting)
    if (!isRefused && this.#entries.size === 0) return
    const now = monotonicMs()
    if (isRefused) this.#lastRefusalAt = now
    if (this.#entries.size >= CAPACITY) this.#entries.clear()
    claims.forEach((claim, index) => {
      const key = keys[index]!
      if (this.#amending.has(key) || !(isRefused || this.#entries.has(key))) return
      this.#entries.set(key, { claim: copyClaim(claim), at: now })
    })
  }

  /** Forgets the key. Call the result when Redis has answered. */
  amending(key: string): () => void {
    this.#entries.delete(key)
    this.#amending.set(key, (this.#amending.get(key) ?? 0) + 1)
    return () => {
      const left = this.#amending.get(key)! - 1
      if (left > 0) this.#amending.set(key, left)
      else this.#amending.delete(key)
    }
  }
}

/** A refusal that only time, or an amendment, can end. */
function isLasting(claim: Claim): boolean {
  return refuses(claim) && claim.waitMs > 0 && !claim.rule.holds && !claim.rule.queued
}

function stillAnswers(known: Claim, ageMs: number, claim: Claim): boolean {
  const asksTheSame = known.rule === claim.rule && known.max === claim.max && known.cost === claim.cost
  if (!asksTheSame || known.blockMs !== claim.blockMs || claim.ahead > 0 || ageMs >= LIFETIME_MS) return false
  if (known.verdict === 'allowed') return known.remaining >= claim.cost
  return claim.rule.shadow || (isLasting(known) && ageMs < known.waitMs)
}
