import type { PolicyStats } from '../engine/policy.js'
import { BUCKET_MS, BUCKETS, type Bucket } from './api.js'

/** What this process's policies have done in the last quarter of an hour. It reads their tallies, so requests pay nothing. */
export class History {
  /** Only the spans in which something happened, oldest first. */
  readonly byPolicy = new Map<string, Bucket[]>()
  #counted = new Map<string, PolicyStats>()

  /** Returns whether anything has happened since the last call. */
  update(stats: ReadonlyMap<string, PolicyStats>, now: number): boolean {
    const index = Math.floor(now / BUCKET_MS)
    let hasNews = false
    for (const [name, { allowed, refused, shadowRefused }] of stats) {
      const before = this.#counted.get(name) ?? { allowed: 0, refused: 0, shadowRefused: 0 }
      if (allowed === before.allowed && refused === before.refused && shadowRefused === before.shadowRefused) continue
      const news: Bucket = [
        index,
        allowed - before.allowed,
        refused - before.refused,
        shadowRefused - before.shadowRefused
      ]
      this.byPolicy.set(name, sumBuckets([...(this.byPolicy.get(name) ?? []), news], now))
      hasNews = true
    }
    this.#counted = new Map(stats)
    return hasNews
  }
}

/** One bucket for each span that is recent enough to show. */
export function sumBuckets(buckets: readonly Bucket[], now: number): Bucket[] {
  const oldest = Math.floor(now / BUCKET_MS) - BUCKETS + 1
  const sums = new Map<number, Bucket>()
  for (const [index, allowed, refused, shadowRefused] of buckets) {
    const sum = sums.get(index) ?? [index, 0, 0, 0]
    if (index >= oldest) sums.set(index, [index, sum[1] + allowed, sum[2] + refused, sum[3] + shadowRefused])
  }
  return [...sums.values()].sort(([a], [b]) => a - b)
}
