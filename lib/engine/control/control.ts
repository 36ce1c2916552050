import { randomBytes } from 'node:crypto'
import { EventEmitter } from 'node:events'
import { compileRule } from '../../algorithms/rule.js'
import { InvalidOption, InvalidSetup, StoreMisconfigured } from '../../options/errors.js'
import { Space } from '../../options/key.js'
import * as schemas from '../../options/schemas.js'
import { validate } from '../../options/validate.js'
import type { Board, Note } from '../../stores/board.js'
import type { Store } from '../../stores/store.js'
import { weakTimer } from '../../support/timers.js'
import { misfit, Overrides, type PolicyForm, type StoredOverride } from './overrides.js'

export type Target = Pick<StoredOverride, 'policy' | 'space' | 'key'>

const POLL_MS = 400
const MOST_OVERRIDES = 10_000
const EPOCH = 'epoch'
const NO_VERSION = 'none'

const controls = new WeakMap<Store, Control>()

export function controlOf(store: Store): Control {
  if (!controls.has(store)) controls.set(store, new Control(store))
  return controls.get(store)!
}

/** A store's overrides. It keeps a copy in this process, so that deciding a request never waits for one. */
export class Control {
  readonly events = new EventEmitter<{ changed: []; skipped: [message: string]; unavailable: [error: Error] }>()
  readonly #store: Store
  /** Other processes write to the board too. */
  readonly #isShared: boolean
  readonly #byPolicy = new Map<string, Overrides>()
  /** The board's notes by id, as last read or written. */
  #notes = new Map<string, string>()
  /** What was written while a reading was under way, and so may be newer than what it brings. */
  #written = new Map<string, string | undefined>()
  /** The policies that the notes name. */
  readonly #named = new Set<string>()
  #version = NO_VERSION
  #firstReading: Promise<void> | undefined
  #isLoaded: boolean
  #reading: Promise<void> | undefined
  #users = 0
  readonly #pollTimer = weakTimer<Control>(this, Control.#onPollTimer)
  readonly #expiryTimer = weakTimer<Control>(this, Control.#onExpiryTimer)
  #nextExpiry = Infinity

  static #onPollTimer(control: Control): void {
    control.#poll()
  }

  static #onExpiryTimer(control: Control): void {
    control.#applyAll()
  }

  constructor(store: Store) {
    this.#store = store
    this.#isShared = store.shared && store.board !== undefined
    this.#isLoaded = !this.#isShared
  }

  /** Set until the overrides have been read once, or that has failed. Nothing may be decided before. */
  get loading(): Promise<void> | undefined {
    if (this.#isLoaded) return undefined
    this.#firstReading ??= this.#load()
    return this.#firstReading
  }

  readonly now = (): number => this.#store.board?.now() ?? Date.now()

  /** Returns the policy's overrides, and keeps them up to date. The board is polled while any policy is registered. */
  register(policy: string, form: PolicyForm): Overrides {
    const overrides = this.#overridesOf(policy)
    overrides.form = form
    overrides.users++
    if (this.#named.has(policy)) this.#applyAll()
    this.#users++
    return overrides
  }

  unregister(policy: string): void {
    if (--this.#byPolicy.get(policy)!.users === 0) this.#byPolicy.delete(policy)
    if (--this.#users > 0) return
    // The copy goes stale from here on, so the next limiter waits for a new one.
    this.#pollTimer.stop()
    this.#firstReading = undefined
    this.#isLoaded = !this.#isShared
  }

  async put(override: StoredOverride, place: string): Promise<void> {
    const note = { id: idOf(override), text: JSON.stringify(override), expiresAt: override.expiresAt }
    const epochs = [...this.#byPolicy.values()].filter(({ epoch }) => epoch !== '').length
    if (!(await this.#board.write(note, MOST_OVERRIDES + epochs))) {
      throw new InvalidOption(place, `the store has ${MOST_OVERRIDES} overrides, which is the most. Restore some first`)
    }
    this.#afterWrite(note.id, note.text)
  }

  async remove(target: Target): Promise<void> {
    await this.#board.erase(idOf(target))
    this.#afterWrite(idOf(target), undefined)
    this.#overridesOf(target.policy).set(target, undefined)
    this.events.emit('changed')
  }

  async startEpoch(policy: string): Promise<void> {
    const note: Note = { id: JSON.stringify([policy, EPOCH]), text: randomBytes(6).toString('hex') }
    await this.#board.write(note, Number.MAX_SAFE_INTEGER)
    this.#afterWrite(note.id, note.text)
  }

  /** Reads what has changed. If that fails, what was known stays in force. */
  async refresh(): Promise<void> {
    if (!this.#isShared) return
    // A reading that is under way may have missed what was written before this call.
    if (this.#reading !== undefined) await this.#reading
    this.#reading ??= this.#read().finally(() => {
      this.#reading = undefined
    })
    await this.#reading
  }

  async #read(): Promise<void> {
    this.#written.clear()
    try {
      const { version, notes } = await this.#board.read(this.#version)
      if (notes === undefined) return
      if (this.#written.size === 0) this.#version = version
      this.#notes = new Map(notes.map(({ id, text }) => [id, text]))
      for (const [id, text] of this.#written) this.#setNote(id, text)
      this.#applyAll()
    } catch (error) {
      if (error instanceof StoreMisconfigured) this.events.emit('unavailable', error)
    }
  }

  get #board(): Board {
    if (this.#store.board !== undefined) return this.#store.board
    throw new InvalidSetup('This store has no board, which overrides and resetAll need')
  }

  /** It asks about a counter first, so that a store that is down holds the first call up no longer than any other. */
  async #load(): Promise<void> {
    const rule = compileRule(':c', { algorithm: 'concurrency' }, { onStoreError: 'allow' })
    const claims = [{ rule, space: Space.everyone, key: '', max: 1, cost: 0, ahead: 0, blockMs: 0 }]
    try {
      const [result] = await this.#store.run({ kind: 'peek', claims })
      if (result?.verdict === 'allowed') await this.refresh()
    } catch {
      // The call that waits for this meets the same error, and reports it.
    }
    this.#isLoaded = true
    this.#pollTimer.start(POLL_MS)
  }

  #poll(): void {
    if (this.#users === 0) return
    this.#pollTimer.start(POLL_MS)
    if (this.#reading === undefined) this.refresh()
  }

  #afterWrite(id: string, text: string | undefined): void {
    // Another process may have written the note since, so the next reading must bring everything.
    this.#version = NO_VERSION
    if (this.#reading !== undefined) this.#written.set(id, text)
    this.#setNote(id, text)
    if (text === undefined) return
    this.#apply(id, text)
    this.events.emit('changed')
  }

  #setNote(id: string, text: string | undefined): void {
    if (text === undefined) this.#notes.delete(id)
    else this.#notes.set(id, text)
  }

  #applyAll(): void {
    this.#named.clear()
    this.#nextExpiry = Infinity
    this.#expiryTimer.stop()
    for (const overrides of this.#byPolicy.values()) overrides.clear()
    for (const [id, text] of this.#notes) this.#apply(id, text)
    this.events.emit('changed')
  }

  /** A note may come from another version of the application, so a bad one must break nothing. */
  #apply(id: string, text: string): void {
    try {
      const [policy, kind] = JSON.parse(id) as [string, unknown]
      this.#named.add(policy)
      const overrides = this.#overridesOf(policy)
      if (kind === EPOCH) {
        if (!/^\w+$/.test(text)) throw new Error('the mark that resetAll left is corrupt')
        overrides.epoch = text
        return
      }
      const override = validate(schemas.storedOverride, JSON.parse(text), 'it') as StoredOverride
      if (idOf(override) !== id) throw new Error('it is stored under the name of another')
      const { expiresAt = Infinity } = override
      if (expiresAt <= this.now()) {
        this.#notes.delete(id)
        overrides.set(override, undefined)
        return
      }
      const { form } = overrides
      const isForKey = override.space !== undefined
      const problem = form === undefined ? 'this process has no such policy' : misfit(override, isForKey, form)
      if (problem !== undefined) throw new Error(problem)
      overrides.set(override, override)
      if (expiresAt >= this.#nextExpiry) return
      this.#nextExpiry = expiresAt
      this.#expiryTimer.start(Math.max(expiresAt - this.now(), POLL_MS / 4))
    } catch (error) {
      // Only the policy's name is shown: the rest of the id is a key, which may be a secret.
      const reason = error instanceof SyntaxError ? 'it is no JSON' : (error as Error).message
      this.events.emit('skipped', `An override for ${/"(\\.|[^"])*"/.exec(id)?.[0]} is skipped: ${reason}`)
    }
  }

  #overridesOf(policy: string): Overrides {
    if (!this.#byPolicy.has(policy)) this.#byPolicy.set(policy, new Overrides(this.now))
    return this.#byPolicy.get(policy)!
  }
}

function idOf({ policy, space, key }: Target): string {
  return JSON.stringify(space === undefined ? [policy] : [policy, space, key])
}
