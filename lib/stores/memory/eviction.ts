// Which keys go when a memory store is full.
import { type Evictable, Standing, type Table } from './table.js'

/** Keys go in lots, so that the search for them is shared. */
const LARGEST_LOT = 2048
const LOTS_PER_STORE = 256
const LOTS_PER_GROUP = 8

/**
 * Drops one lot of keys, and returns how many of them had not expired. Plain keys always have a quarter of the room:
 * with less, newcomers would push each other out and never reach their limit. Kept keys can take the store past
 * `maxKeys`, as there are no more of them than calls in progress.
 */
export function evict(tables: readonly Table[], maxKeys: number, isFloodRefused: boolean): number {
  const dropFrom = (table: Table, standing: Evictable): number => {
    const lot = Math.min(maxKeys / LOTS_PER_STORE, table.recency[standing].size / LOTS_PER_GROUP, LARGEST_LOT)
    return table.evict(standing, Math.ceil(lot))
  }
  const heaviest = (weigh: (table: Table) => number): Table => tables.reduce((a, b) => (weigh(b) > weigh(a) ? b : a))

  // Newcomers who are refused too take the room of their own kind, not that of other policies.
  const largest = heaviest(({ keys }) => keys.size)
  const isMostlyRefused = 4 * largest.recency[Standing.refused].size > 3 * largest.keys.size
  if (isFloodRefused && isMostlyRefused) return dropFrom(largest, Standing.refused)

  const reserve = Math.ceil(maxKeys / 4)
  const total = (standing: Evictable): number => tables.reduce((sum, { recency }) => sum + recency[standing].size, 0)
  const standing = total(Standing.plain) > reserve ? Standing.plain : Standing.refused
  if (total(standing) <= reserve) return 0
  const loser = heaviest((table) => weightOf(table, standing))
  return dropFrom(loser, standing)
}

/** The table of greatest weight loses keys. That is its size, scaled down if under a quarter have this standing. */
function weightOf({ keys, recency }: Table, standing: Evictable): number {
  return Math.min(keys.size, 4 * recency[standing].size)
}
