import { type Amendment, isQuestion, type Operation, partitionOf } from '../../algorithms/operation.js'
import { monotonicMs } from '../../support/timers.js'
import { ownCopy } from './own-copy.js'

const MOST_KEPT = 10_000

/** The amendments that never ran, and wait for an outage to end. */
export class KeptAmendments {
  #kept: { amendment: Amendment; since: number }[] = []

  /** A reset cannot wait, as it would wipe what has been counted since. It only undoes the blocks that are kept. */
  add(operation: Operation): void {
    if (isQuestion(operation) || operation.kind === 'renew') return
    const [claim] = operation.claims
    if (operation.kind === 'reset') {
      const isUndone = ({ kind, claims }: Amendment): boolean =>
        kind === 'block' && partitionOf(claims[0]) === partitionOf(claim)
      this.#kept = this.#kept.filter(({ amendment }) => !isUndone(amendment))
    } else if (this.#kept.length < MOST_KEPT) {
      this.#kept.push({ amendment: { ...operation, claims: [ownCopy(claim)] }, since: monotonicMs() })
    }
  }

  takeAll(): Amendment[] {
    return this.#kept.splice(0).map(({ amendment, since }) => {
      const passedMs = amendment.kind === 'block' ? monotonicMs() - since : 0
      return { ...amendment, amount: amendment.amount - passedMs }
    })
  }
}
