import type { Claim, Operation, Result } from '../../algorithms/operation.js'
import type { Board } from '../board.js'

/** What a backend knows of the batch that it runs. */
export interface BatchContext {
  readonly shard: number
  /** Call it on each answer of the server, in a batch that takes several round trips. It renews the deadline. */
  onProgress(): void
}

/** The part of a shared store that is particular to one database. `remoteStore` adds the rest. */
export interface Backend {
  /**
   * Runs the operations in order, on the server's clock, with no other process changing their partitions meanwhile.
   * Resolves with the results of each. With no operations it must still fail if a write would.
   */
  run(operations: readonly Operation[], context: BatchContext): Promise<readonly (readonly Result[])[]>
  /** For overrides and top callers. */
  readonly board?: Board
  /** The most claims in one batch, and so in one call. Default 127. */
  readonly batchSize?: number
  /** The most batches that may run at once on a shard. Default 1, which keeps their order on any database. */
  readonly maxBatches?: number
  /** Batches never mix shards, and each shard has its own outages. Default 0. */
  shardOf?(claim: Claim): number
  /** While it is false, nothing is sent. */
  isReady?(): boolean
  /** Whether a batch that failed with this error is known to have changed nothing. */
  didNotRun?(error: Error): boolean
  /** Like `run`, but it saves nothing. It is asked during an outage that such an error began, as on a full server. */
  read?: Backend['run']
}
