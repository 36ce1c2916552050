import { subscribe } from 'node:diagnostics_channel'
import { LoopLoad } from './loop-load.js'

const BUDGET_MS = 2
const PAUSE_MS = 5
const LONGEST_PAUSE_MS = 100

/** Connections that this thread has accepted since its first pacer was made. */
let accepted: number | undefined

/**
 * Makes a busy CPU visible. Synchronous handlers run one at a time and each looks quick, while the backlog waits unread
 * in the sockets. So only a few milliseconds of work start in a turn of the event loop, and Node reads the rest into
 * the queue.
 */
export class Pacer {
  readonly load = new LoopLoad()
  /** Calls that started before this and still run have let the event loop turn. */
  workEndedAt = 0
  /** `working`: this turn's budget runs. `reading`: the loop was busy, and nothing starts until the sockets are read. */
  #state: 'idle' | 'working' | 'reading' | 'read' = 'idle'
  #endsAt = -Infinity
  #pauseLeftMs = 0
  #turnEndedAt = 0
  #isStarting = false
  #acceptedBefore = 0
  readonly #onRoom: () => void

  constructor(onRoom: () => void) {
    this.#onRoom = onRoom
    if (accepted === undefined) subscribe('net.server.socket', () => accepted!++)
    accepted ??= 0
  }

  /** Whether a call may start in this turn. After a no, `onRoom` is called when it is worth asking again. */
  mayStart(now: number): boolean {
    if (this.#state === 'reading' || this.#isStarting) return false
    if (now < this.#endsAt) return true
    if (this.#state === 'working') return false

    this.load.read(now)
    // Handlers may also do their work after an await, outside any budget, while connections wait to be accepted.
    if (this.#hasAccepted() && this.#state === 'idle' && this.load.busyMs > 2 * BUDGET_MS) {
      this.#pause(now, 0)
      return false
    }
    this.#state = 'working'
    this.#endsAt = now + BUDGET_MS
    setImmediate(this.#onWorkEnd)
    return true
  }

  /** How long this turn has run past its budget. */
  overrunMs(now: number): number {
    return this.mayStart(now) ? 0 : Math.max(0, now - this.#endsAt)
  }

  /** A waiter's work starts only some promises later. The next one waits until then, so that its time is seen. */
  awaitStart(): void {
    this.#isStarting = true
    queueMicrotask(() => process.nextTick(this.#onStarted))
  }

  /** Whether a connection was accepted since the last call of this method. */
  #hasAccepted(): boolean {
    const before = this.#acceptedBefore
    this.#acceptedBefore = accepted!
    return accepted !== before
  }

  /** The longer the loop was busy, the more there is to read. */
  #pause(now: number, busyMs: number): void {
    this.#state = 'reading'
    this.#pauseLeftMs = Math.max(PAUSE_MS, busyMs / 2)
    this.#turnEndedAt = now
    // The pause lasts at least one whole turn.
    this.#acceptedBefore = -1
    setImmediate(this.#onReadingTurn)
  }

  readonly #onStarted = (): void => {
    this.#isStarting = false
    this.#onRoom()
  }

  readonly #onWorkEnd = (): void => {
    const now = performance.now()
    this.workEndedAt = now
    if (now >= this.#endsAt) this.#pause(now, now - this.#endsAt)
    else this.#state = 'idle'
  }

  /** Node accepts one connection a turn, so the pause lasts while turns keep bringing new ones. */
  readonly #onReadingTurn = (): void => {
    const now = performance.now()
    const turnMs = now - this.#turnEndedAt
    this.#turnEndedAt = now
    // A long turn was spent on earlier work, and left more to read.
    if (turnMs > BUDGET_MS && now - this.#endsAt < LONGEST_PAUSE_MS) this.#pauseLeftMs += turnMs / 2
    else this.#pauseLeftMs -= Math.min(turnMs, BUDGET_MS)
    if (this.#hasAccepted() && this.#pauseLeftMs > 0) {
      setImmediate(this.#onReadingTurn)
      return
    }
    this.#state = 'read'
    this.#endsAt = now
    this.#onRoom()
  }
}
