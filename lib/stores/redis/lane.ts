import { refuses } from '../../algorithms/claim.js'
import { StoreUnavailable } from '../../options/errors.js'
import { ignore } from '../../support/maybe-promise.js'
import { LoopClock, monotonicMs, Timer } from '../../support/timers.js'
import { Batch, isDecision, type Step, undoing } from './batch.js'
import type { Connection } from './connection.js'

const MOST_FLIGHTS = 16
/** A Redis that answers, but too slowly to keep up, fails when a step has waited this many timeouts to be sent. */
const BACKLOG_TIMEOUTS = 10
const MOST_KEPT_AMENDMENTS = 10_000
const PROBE_INTERVAL_MS = 1000
const NOTHING_RAN = /\b(OOM|READONLY|LOADING)\b/

export interface LaneOptions {
  connection: Connection
  timeoutMs: number
  leaseMs: number
  /** The start of the keys that remember replies. */
  replyKey: string
  onChange(outage: Error | undefined): void
}

interface Flight {
  readonly batch: Batch
  /** When it was started, and once it is sent, when that was. */
  since: number
  /** The callers were told that it failed. */
  abandoned: boolean
}

/** The way to one Redis server or one cluster slot: batching, the deadline and the breaker. */
export class Lane {
  /** While set, nothing but probes is sent. */
  outage: Error | undefined
  readonly #options: LaneOptions
  readonly #clock: LoopClock
  readonly #probeTimer = new Timer(() => this.#probe())
  readonly #flights = new Set<Flight>()
  /** Batches not yet sent, oldest first. */
  readonly #backlog: Flight[] = []
  /** Amendments that wait for the outage to end. */
  readonly #kept: { step: Step; since: number }[] = []
  /** A reply key is used again only when the client can no longer resend the batch that had it. */
  readonly #freeReplyKeys: string[] = []
  #replyKeyCount = 0
  #sequence = 0
  #probing = false

  constructor(options: LaneOptions) {
    this.#options = options
    this.#clock = new LoopClock(
      Math.min(10, Math.ceil(options.timeoutMs / 10)),
      (now) => this.#watchDeadlines(now),
      true
    )
  }

  submit(step: Step): void {
    if (this.outage !== undefined) {
      this.#turnAway(step, this.outage)
      return
    }
    let batch = this.#backlog.at(-1)?.batch
    if (!batch?.hasRoomFor(step)) {
      batch = new Batch(this.#options.leaseMs)
      this.#backlog.push({ batch, since: this.#clock.now(), abandoned: false })
    }
    batch.add(step)
    if (this.#flights.size === 0 || batch.isFull) this.#flush()
    else if (this.#backlog.length > 1) this.#flush(1)
  }

  /** A client that is not ready would queue commands, and run them long after their callers were served. */
  #flush(keep = 0): void {
    while (this.#backlog.length > keep && this.#flights.size < MOST_FLIGHTS && this.#options.connection.isReady()) {
      const flight = this.#backlog.shift()!
      this.#flights.add(flight)
      this.#send(
        flight.batch,
        (reply) => this.#land(flight, reply),
        (error) => this.#crash(flight, error)
      )
      flight.since = this.#clock.now()
    }
  }

  #send(batch: Batch, onReply: (reply: Buffer) => void, onError: (error: Error) => void): void {
    const replyKey = this.#freeReplyKeys.pop() ?? this.#options.replyKey + this.#replyKeyCount++
    batch.keys.push(replyKey)
    this.#options.connection
      .run(batch.keys, batch.args(++this.#sequence))
      .then((reply) => {
        this.#freeReplyKeys.push(replyKey)
        onReply(reply)
      })
      .catch(onError)
  }

  #land(flight: Flight, reply: Buffer): void {
    flight.batch.decode(reply)
    if (flight.abandoned) {
      this.#giveBack(flight.batch.steps)
      return
    }
    this.#flights.delete(flight)
    for (const step of flight.batch.steps) step.resolve()
    this.#flush()
  }

  #crash({ batch, abandoned }: Flight, error: Error): void {
    if (NOTHING_RAN.test(error.message)) for (const step of batch.steps) this.#keep(step)
    if (!abandoned) this.#fail(error)
    else if (this.outage === undefined) this.#resubmit()
  }

  /** The callers of a batch that ran after its deadline were served without it, so they must not pay twice. */
  #giveBack(steps: readonly Step[]): void {
    for (const { action, claims, keys } of steps) {
      if (action !== 'take' || claims.some(refuses)) continue
      claims.forEach((claim, index) => {
        if (claim.verdict !== 'allowed') return
        this.submit({ ...undoing(claim), claims: [claim], keys: [keys[index]!], resolve: ignore, reject: ignore })
      })
    }
  }

  #watchDeadlines(now: number): boolean {
    const { timeoutMs } = this.#options
    if (this.#flights.size === 0) this.#flush()
    const [oldest] = this.#flights
    const unsentMs = now - (this.#backlog[0]?.since ?? now)
    if (oldest === undefined) {
      if (unsentMs >= timeoutMs) this.#fail(new Error('the client is not connected'))
    } else if (now - oldest.since >= timeoutMs || unsentMs >= BACKLOG_TIMEOUTS * timeoutMs) {
      this.#fail(new Error(`no answer within ${timeoutMs} ms`))
    }
    return this.#flights.size > 0 || this.#backlog.length > 0
  }

  #fail(cause: Error): void {
    // The client's own error is not attached: it holds the command, and so the partition keys.
    const outage = new StoreUnavailable(cause.message)
    this.outage = outage
    for (const flight of this.#flights) {
      flight.abandoned = true
      for (const step of flight.batch.steps) step.reject(outage)
      flight.batch.abandon()
    }
    this.#flights.clear()
    for (const { batch } of this.#backlog.splice(0)) for (const step of batch.steps) this.#turnAway(step, outage)
    this.#probeTimer.start(PROBE_INTERVAL_MS)
    this.#options.onChange(outage)
  }

  #turnAway(step: Step, outage: Error): void {
    this.#keep(step)
    step.reject(outage)
  }

  /** What never ran can safely be sent later, but for a reset, which would wipe what has been counted since. */
  #keep(step: Step): void {
    const canWait = !isDecision(step) && step.action !== 'renew' && step.action !== 'reset'
    if (canWait && this.#kept.length < MOST_KEPT_AMENDMENTS) this.#kept.push({ step, since: monotonicMs() })
  }

  /** An empty batch still writes its reply, so it also fails on a read-only or full server. */
  #probe(): void {
    this.#probeTimer.start(PROBE_INTERVAL_MS)
    // One probe at a time on a frozen connection; a connection that dropped may have lost it.
    if (!this.#options.connection.isReady()) this.#probing = false
    else if (!this.#probing) this.#sendProbe()
  }

  #sendProbe(): void {
    const sentAt = performance.now()
    this.#probing = true
    const onReply = (): void => {
      this.#probing = false
      if (this.outage === undefined) return
      // A late answer proves little: ask again, and see whether the server keeps the deadline now.
      if (performance.now() - sentAt > this.#options.timeoutMs) this.#sendProbe()
      else this.#recover()
    }
    this.#send(new Batch(this.#options.leaseMs), onReply, () => {
      this.#probing = false
    })
  }

  #recover(): void {
    this.outage = undefined
    this.#probeTimer.stop()
    this.#resubmit()
    this.#options.onChange(undefined)
  }

  #resubmit(): void {
    for (const { step, since } of this.#kept.splice(0)) {
      this.submit(step.action === 'block' ? { ...step, amount: step.amount - (monotonicMs() - since) } : step)
    }
  }
}
