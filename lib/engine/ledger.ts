import { channel } from 'node:diagnostics_channel'
import { type Amendment, neverFits } from '../algorithms/claim.js'
import { InvalidOption } from '../options/errors.js'
import { memoryStore } from '../stores/memory/memory-store.js'
import type { Store } from '../stores/store.js'
import { andThen, both, eachOf, ignore, type MaybePromise } from '../support/maybe-promise.js'
import { type Charge, type Charges, isRefused, type Reason } from './charge.js'
import { type Meter, Metrics } from './metrics.js'
import type { Policy } from './policy.js'
import type { WaitQueue } from './wait-queue.js'

const refusalChannel = channel('fastify-rate-policies:refusal')
const waitingOn = new WeakMap<Store, Map<string, Set<WaitQueue>>>()

let unnamed = 0

export interface Backends {
  /** Where counters live. Default: this process's memory. */
  store?: Store
  /** An OpenTelemetry meter. */
  meter?: Meter
}

type Question = 'take' | 'peek'

/** Moves permits between charges and the store, and stands in for the store when it fails. */
export class Ledger {
  readonly store: Store
  readonly metrics: Metrics | undefined
  readonly policies: Policy[] = []
  readonly queues: WaitQueue[] = []
  /** What `settle` may name: the policies, and the throttles' limits. */
  readonly names = new Set<string>()
  /** The queues on this store that have waiters, by name. Limiters of one name share counters, and so wake each other. */
  readonly waiting: Map<string, Set<WaitQueue>>
  readonly #unanswered = new Set<Promise<void>>()
  #standIn: Store | undefined

  /** Takes validated options. */
  constructor(options: { store?: object; meter?: object }) {
    const { store = memoryStore(), meter } = options as Backends
    this.store = store
    this.metrics = meter && new Metrics(meter, this)
    this.waiting = waitingOn.get(store) ?? new Map()
    waitingOn.set(store, this.waiting)
  }

  /** The names that make up a rule's id. Unnamed limits never share counters. */
  pathOf(name: string | undefined, place: string): string[] {
    if (name !== undefined) return [name]
    if (!this.store.shared) return ['', String(++unnamed)]
    throw new InvalidOption(place, 'name is required on a shared store, where it names the counters')
  }

  /** All or nothing. It never rejects: a store's failure becomes each policy's `onStoreError`. */
  take<T>(charges: Charges, then: (charges: Charges) => T): MaybePromise<T> {
    if (this.store.shared) return this.#ask('take', charges, then)
    return then(this.takeNow(charges))
  }

  /** For a store that is not shared. */
  takeNow(charges: Charges): Charges {
    this.store.take(charges)
    this.#accept('take', charges, this.store)
    return charges
  }

  peek<T>(charges: Charges, then: (charges: Charges) => T): MaybePromise<T> {
    for (const charge of charges) charge.blockMs = 0
    return this.#ask('peek', charges, then)
  }

  /** Adds a call's final answer to the tallies. */
  record(charges: Charges, request?: unknown): void {
    const refused = isRefused(charges)
    for (let index = 0; index < charges.length; index++) {
      const charge = charges[index]!
      if (!refused) charge.policy.allowed++
      if (charge.reason !== undefined) recordRefusal(charge, charge.reason, request)
    }
  }

  /** Ends a hold. Under a rule with a window, `cost` permits start their time now. */
  release(charge: Charge, cost: number = charge.cost): MaybePromise<void> {
    if (charge.status !== 'held') return
    if (charge.rule.windowMs > 0) {
      charge.status = 'spent'
      charge.spent = cost
      const delivery = this.#amend(charge, 'release', cost)
      if (delivery) charge.sequel = { delivery }
      return delivery
    }
    charge.status = 'none'
    charge.policy.active--
    this.metrics?.leaseEnded(charge)
    return this.#amend(charge, 'release', 0)
  }

  refund(charge: Charge): MaybePromise<void> {
    if (charge.status === 'none') return
    const step = charge.status === 'held' ? this.release(charge, 0) : this.#credit(charge, charge.spent)
    charge.status = 'none'
    const surcharge = charge.sequel?.surcharge
    return surcharge === undefined ? step : both(step, this.refund(surcharge))
  }

  refundAll(charges: Charges): MaybePromise<void> {
    return eachOf(charges, (charge) => this.refund(charge))
  }

  settle(charge: Charge, cost: number): MaybePromise<void> {
    if (charge.status === 'none' || charge.status === 'settled' || charge.rule.windowMs === 0) return
    let step: MaybePromise<void>
    if (charge.status === 'held') step = this.release(charge, cost)
    else
      step =
        cost > charge.spent ? this.#surcharge(charge, cost - charge.spent) : this.#credit(charge, charge.spent - cost)
    charge.status = 'settled'
    return step
  }

  /** The call's outcome counts towards the policy's block. */
  count(charge: Charge): MaybePromise<void> {
    if (charge.status === 'none' || charge.policy.blockMs === 0) return
    charge.blockMs = charge.policy.blockMs
    return this.#amend(charge, 'count', charge.spent + (charge.sequel?.surcharge?.spent ?? 0))
  }

  /** Rejects if the store fails. What stands in for it meanwhile is told too. */
  async command(charge: Charge, amendment: 'block' | 'reset', durationMs: number): Promise<void> {
    if (this.store.shared && charge.policy.onStoreError === 'local') this.#local().amend(charge, amendment, durationMs)
    const pending = this.store.amend(charge, amendment, durationMs)
    this.#wake(charge)
    await pending
  }

  /** Resolves when the store has heard of every release and refund, so that its client may be closed. */
  async flush(): Promise<void> {
    while (this.#unanswered.size > 0) await Promise.all(this.#unanswered)
  }

  /** Permits may have come free in this charge's partition. */
  #wake(charge: Charge): void {
    if (this.waiting.size === 0) return
    const { queue, name } = charge.policy
    for (const each of [...(this.waiting.get(queue?.name ?? name) ?? [])]) each.find(charge)?.serve()
  }

  #ask<T>(question: Question, charges: Charges, then: (charges: Charges) => T): MaybePromise<T> {
    const askedAt = this.metrics === undefined ? 0 : performance.now()
    const onAnswer = (): T => {
      if (pending) this.metrics?.storeAnswered(askedAt)
      this.#accept(question, charges, this.store)
      return then(charges)
    }
    const pending = this.store[question](charges)
    if (!pending) return onAnswer()
    return pending.then(onAnswer, () => {
      this.#failOver(question, charges)
      return then(charges)
    })
  }

  #accept(question: Question, charges: Charges, store: Store): void {
    let isCharged = question === 'take'
    for (let index = 0; index < charges.length; index++) {
      const charge = charges[index]!
      charge.store = store
      if (charge.verdict === 'allowed') continue
      charge.reason = charge.verdict
      isCharged &&= charge.rule.shadow
    }
    for (let index = 0; isCharged && index < charges.length; index++) {
      const charge = charges[index]!
      if (charge.reason !== undefined) continue
      if (charge.rule.holds) {
        this.#hold(charge)
      } else {
        charge.status = 'spent'
        charge.spent = charge.cost
      }
    }
  }

  #hold(charge: Charge): void {
    if (charge.rule.windowMs === 0) {
      if (charge.cost === 0) return
      charge.policy.active++
      if (this.metrics !== undefined) charge.sequel = { grantedAt: performance.now() }
    }
    charge.status = 'held'
  }

  #failOver(question: Question, charges: Charges): void {
    this.metrics?.storeFailed()
    for (const charge of charges) {
      const mode = charge.policy.onStoreError
      charge.remaining = mode === 'allow' ? charge.max : 0
      if (neverFits(charge)) charge.refuse('too-costly')
      else if (mode === 'deny' || mode === 'wait') charge.refuse('store-unavailable')
    }
    if (charges.some((charge) => charge.refuses && charge.reason === 'store-unavailable')) return
    const local = charges.filter((charge) => charge.policy.onStoreError === 'local')
    const localQuestion = isRefused(charges) ? 'peek' : question
    this.#local()[localQuestion](local)
    this.#accept(localQuestion, local, this.#local())
  }

  #local(): Store {
    this.#standIn ??= memoryStore()
    return this.#standIn
  }

  #credit(charge: Charge, amount: number): MaybePromise<void> {
    // A receipt means nothing under another window.
    if (amount === 0 || charge.rule.windowMs !== charge.policy.rule.windowMs) return
    charge.spent -= amount
    // The receipt comes with the store's answer to the release.
    return andThen(charge.sequel?.delivery, () => this.#amend(charge, 'credit', amount))
  }

  /** The extra cost may fall in a later window than the first, so it gets a receipt of its own. */
  #surcharge(charge: Charge, amount: number): MaybePromise<void> {
    const surcharge = charge.again(amount)
    surcharge.store = charge.store
    surcharge.status = 'spent'
    surcharge.spent = amount
    charge.sequel = { ...charge.sequel, surcharge }
    const delivery = this.#amend(surcharge, 'charge', amount)
    if (delivery) surcharge.sequel = { delivery }
    return delivery
  }

  /** Never rejects: the store reports its own outage, and sends later what it can. */
  #amend(charge: Charge, amendment: Amendment, amount: number): MaybePromise<void> {
    charge.rule = charge.policy.rule
    charge.max = charge.presentMax
    const pending = charge.store!.amend(charge, amendment, amount)
    if (amendment === 'credit' || (amendment === 'release' && amount < charge.cost)) this.#wake(charge)
    if (pending) return this.#track(pending)
  }

  #track(pending: Promise<void>): Promise<void> {
    const answered: Promise<void> = pending
      .then(ignore, () => this.metrics?.storeFailed())
      .then(() => void this.#unanswered.delete(answered))
    this.#unanswered.add(answered)
    return answered
  }
}

function recordRefusal({ policy, rule, waitMs }: Charge, reason: Reason, request: unknown): void {
  if (rule.shadow) policy.shadowRefused++
  else policy.refusals[reason]++
  if (!refusalChannel.hasSubscribers) return
  const retryAfterMs = waitMs < 0 ? undefined : waitMs
  refusalChannel.publish({ policy: policy.name, reason, retryAfterMs, shadow: rule.shadow, request })
}
