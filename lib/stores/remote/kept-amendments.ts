import { type Amendment, type Claim, isQuestion, type Operation, partitionOf } from '../../algorithms/operation.js'
import { periodAt } from '../../options/calendar.js'
import { monotonicMs } from '../../support/timers.js'
import { ownCopy } from './own-copy.js'

const MOST_KEPT = 10_000
const MOST_DEBTORS = 250_000

/** Whether it only adds to a calendar quota's usage. */
export function isDebt({ kind, claims: [claim] }: Amendment): boolean {
  return kind === 'charge' && claim.rule.calendar !== undefined && claim.blockMs === 0
}

/** The amendments that never ran, and wait for an outage to end. */
export class KeptAmendments {
  #kept: { amendment: Amendment; since: number }[] = []
  /** What calendar quotas have served, added up by partition. */
  readonly #debts = new Map<string, { claim: Claim; permits: number; periodEnd: number }>()

  get debtorCount(): number {
    return this.#debts.size
  }

  /** An operator's command is not kept, as it fails and will be given again. It only undoes what is kept. */
  add(operation: Operation): void {
    if (isQuestion(operation) || operation.kind === 'renew' || operation.kind === 'forgive') return
    const { kind, amount } = operation
    const [claim] = operation.claims
    if (kind === 'reset' || kind === 'unblock') {
      const isUndone = (kept: Amendment): boolean =>
        kept.kind === 'block' && partitionOf(kept.claims[0]) === partitionOf(claim)
      this.#kept = this.#kept.filter(({ amendment }) => !isUndone(amendment))
    } else if (isDebt(operation)) {
      this.owe(claim, amount)
    } else if (this.#kept.length < MOST_KEPT) {
      this.#kept.push({ amendment: { ...operation, claims: [ownCopy(claim)] }, since: monotonicMs() })
    }
  }

  owe(claim: Claim, permits: number): void {
    const { calendar } = claim.rule
    if (calendar === undefined) return
    const copy = { ...ownCopy(claim), blockMs: 0 }
    const partition = partitionOf(copy)
    const periodEnd = periodAt(calendar, Date.now()).end
    const debt = this.#debts.get(partition)
    if (debt?.periodEnd === periodEnd) debt.permits += permits
    else if (this.#debts.size < MOST_DEBTORS) this.#debts.set(partition, { claim: copy, permits, periodEnd })
  }

  /** A debt of a period that has ended is not charged to the next. */
  takeAll(): Amendment[] {
    const debts = [...this.#debts.values()].filter(({ permits, periodEnd }) => permits !== 0 && periodEnd > Date.now())
    this.#debts.clear()
    const payments = debts.map(
      ({ claim, permits }): Amendment => ({
        kind: permits > 0 ? 'charge' : 'forgive',
        claims: [claim],
        amount: Math.abs(permits)
      })
    )
    const others = this.#kept.splice(0).map(({ amendment, since }) => {
      const passedMs = amendment.kind === 'block' ? monotonicMs() - since : 0
      return { ...amendment, amount: amendment.amount - passedMs }
    })
    return [...payments, ...others]
  }
}
