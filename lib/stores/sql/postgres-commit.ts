import { setTimeout as sleep } from 'node:timers/promises'
import type { PostgresPool, Query } from './postgres-connection.js'
import { CommitUnknown } from './table.js'

export const SERVER_START = 'extract(epoch FROM pg_postmaster_start_time())::text'
const CHECKS = 300
const CHECK_MS = 200
/** The server has not handed out this transaction id, so a crash has lost the transaction. */
const ID_IN_THE_FUTURE = '22023'

/** A commit that was sent. */
export interface Commit {
  readonly transaction: string
  readonly serverStart: string
  readonly table: string
  /** Those of the rows that it wrote. */
  readonly ids: readonly string[]
}

/** For a commit whose answer was lost, or was an error. Guessing would charge twice, or not at all. */
export async function hasCommitted(commit: Commit, pool: PostgresPool, query: Query): Promise<boolean> {
  for (let check = 0; check < CHECKS && !pool.ending; check++) {
    const status = await statusOf(commit, query)
    if (status === 'committed' || status === 'aborted') return status === 'committed'
    if (status === 'unknowable') break
    await sleep(Math.min(2 ** check, CHECK_MS), undefined, { ref: false })
  }
  throw new CommitUnknown('the answer to a commit was lost')
}

async function statusOf({ transaction, serverStart, table, ids }: Commit, query: Query): Promise<string | undefined> {
  try {
    const [status, start] = (await query(`SELECT txid_status(${transaction}), ${SERVER_START}`))[0] as string[]
    if (status !== 'committed' || start === serverStart) return status
    // After a crash or a failover, the id of a lost transaction goes to another. Only a row shows that it was ours.
    const written = await query(`SELECT 1 FROM ${table}
      WHERE id IN ('${ids.join("','")}') AND xmin::text = (${transaction} % ${2 ** 32})::text LIMIT 1`)
    return written.length > 0 ? 'committed' : 'unknowable'
  } catch (error) {
    return (error as { code?: string }).code === ID_IN_THE_FUTURE ? 'aborted' : undefined
  }
}
