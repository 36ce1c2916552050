import { decide } from '../../algorithms/decide.js'
import { type Operation, partitionOf, type Result } from '../../algorithms/operation.js'
import type { State } from '../../algorithms/state.js'
import * as schemas from '../../options/schemas.js'
import { validate } from '../../options/validate.js'
import { ignore } from '../../support/maybe-promise.js'
import type { BatchContext } from '../remote/backend.js'
import { remoteStore } from '../remote/remote-store.js'
import type { Store } from '../store.js'
import { CheckedTable, probe } from './checked-table.js'
import { decode, encode, toId } from './format.js'
import { SqlBoard } from './sql-board.js'
import { CommitUnknown, type Row, type Table } from './table.js'

const DEFAULT_TABLE = 'rate_limits'
/** Longer than on Redis, as a commit waits for a disk. */
const DEFAULT_TIMEOUT_MS = 1000

const BATCH_SIZE = 512

/** `place` starts the message of a bad option. */
export function sqlStore(
  place: string,
  options: schemas.SqlStoreOptions,
  open: (name: string, timeoutMs: number) => Table
): Store {
  const {
    table: name = DEFAULT_TABLE,
    timeout = DEFAULT_TIMEOUT_MS,
    ...rest
  } = validate(schemas.sqlStore, options, place)
  const table = open(name, timeout)
  const checked = new CheckedTable(table)
  let lastBatch: Promise<unknown> = Promise.resolve()
  const run = (operations: readonly Operation[], context: BatchContext): Promise<Result[][]> => {
    // An outage must not end while a late batch can still commit, or newer batches would overtake it.
    if (operations.length === 0) return lastBatch.then(() => checked.use(probe)).then(() => [])
    const batch = checked.use((ready) =>
      runBatch(operations, (ids, change) => ready.update(ids, change, context.onProgress))
    )
    lastBatch = batch.then(ignore, ignore)
    return batch
  }
  const read = (operations: readonly Operation[]): Promise<Result[][]> =>
    runBatch(operations, (ids, change) => table.look(ids, change))
  const didNotRun = (error: Error): boolean => !(error instanceof CommitUnknown)
  return remoteStore(
    { run, read, didNotRun, board: new SqlBoard(checked), batchSize: BATCH_SIZE },
    { timeout, ...rest }
  )
}

async function runBatch(operations: readonly Operation[], apply: Table['look']): Promise<Result[][]> {
  let results: Result[][] = []
  const idOf = new Map<string, string>()
  for (const { claims } of operations) {
    for (const partition of claims.map(partitionOf)) if (!idOf.has(partition)) idOf.set(partition, toId(partition))
  }

  const change = (values: ReadonlyMap<string, string>, now: number): Row[] => {
    const states = new Map<string, State>()
    for (const [partition, id] of idOf) {
      const state = decode(values.get(id) ?? '')
      if (state !== undefined) states.set(partition, state)
    }
    results = decide(states, operations, now)
    const rows: Row[] = []
    for (const [partition, state] of states) {
      const id = idOf.get(partition)!
      const value = encode(state)
      const hasChanged = values.has(id) ? value !== values.get(id) : state.expiresAt > now
      if (hasChanged) rows.push({ id, value, expiresAt: state.expiresAt })
    }
    return rows
  }
  await apply([...idOf.values()], change)
  return results
}
