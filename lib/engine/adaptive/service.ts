import { type Result, UNCOUNTED, UNKNOWN_WAIT } from '../../algorithms/operation.js'
import type { Share } from '../queue/shares.js'
import { Group } from './trial.js'

/** A call that a pool has admitted. It stands where a store's result would, and no counter has a part in it. */
export class Service implements Result {
  readonly verdict = 'allowed'
  readonly used = 0
  readonly held: number
  readonly remaining: number
  readonly waitMs = UNKNOWN_WAIT
  readonly emptyMs = 0
  readonly blockedMs = 0
  readonly at = UNCOUNTED
  readonly generation = 0
  readonly credited = 0

  /** `parked` has run so long that it no longer counts against the limit. `aside` waits for its client. */
  state: 'running' | 'parked' | 'aside' | 'ended' = 'aside'
  /** Undefined if nobody competed with it. */
  readonly share: Share | undefined
  readonly group: Group
  startedAt = 0
  chargedMs = 0
  wouldBeRefused = false
  previous: Service | undefined = undefined
  next: Service | undefined = undefined

  constructor(share: Share | undefined, held: number, limit: number) {
    this.held = held
    this.remaining = Math.max(0, limit - held)
    this.share = share
    this.group = groupOf(share, limit)
  }
}

/** Calls from before there was a limit count as noisy, so that quiet callers need not wait for that backlog here too. */
export function groupOf(share: Share | undefined, limit: number): Group {
  return share === undefined || share.isNoisy || share.inService > limit / 2 ? Group.noisy : Group.quiet
}
