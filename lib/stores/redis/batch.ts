// The wire format between this process and batch.lua.
import {
  type Amendment,
  asksTheSame,
  type Claim,
  isQuestion,
  neverFits,
  type Operation,
  type Result,
  resultCount,
  type Verdict
} from '../../algorithms/operation.js'
import { isConcurrency, type Rule } from '../../algorithms/rule.js'
import { type Calendar, periodAt } from '../../options/calendar.js'
import type { Keys } from './keys.js'

/** Indexes are sent as ASCII characters, which Lua reads far faster than JSON. */
export const MOST_CLAIMS = 127

/** Sequence numbers for batches without a reply key. Any other batch ends with a key in which Redis keeps its reply. */
export const Sequence = { none: 0, readOnly: -1 } as const

const Step = { take: 1, peek: 2, part: 3, repeat: 4, amend: 5 } as const
const VERDICTS: readonly Verdict[] = ['allowed', 'limit', 'blocked', 'too-costly']

const CLOCK_SLACK_MS = 15_000

const encodedRules = new WeakMap<Rule, string>()

/** Operations that go to Redis in one script call. Keys and equal claims are each sent once, and named by index. */
export class ScriptBatch {
  readonly keys: string[] = []
  readonly #operations: readonly Operation[]
  readonly #names: Keys
  /** Redis's time, as far as we know it. */
  readonly #now: number
  readonly #keyIndexes = new Map<string, number>()
  /** The last claim that was sent for each rule. */
  readonly #latest = new Map<Rule, { claim: Claim; index: number }>()
  /** For each operation, how many identical takes come directly before it. */
  readonly #repeats: number[] = []
  readonly #steps: number[] = []
  readonly #claims: string[] = []
  readonly #amendments: string[] = []

  constructor(operations: readonly Operation[], names: Keys, now: number) {
    this.#operations = operations
    this.#names = names
    this.#now = now
    let repeats = 0
    for (let index = 0; index < operations.length; index++) {
      const operation = operations[index]!
      repeats = index > 0 && isSameTake(operation, operations[index - 1]!) ? repeats + 1 : 0
      this.#repeats.push(repeats)
      if (repeats === 0) this.#add(operation)
      else if (repeats === 1) this.#steps.push(Step.repeat, 1, 0)
      else this.#steps[this.#steps.length - 2] = repeats
    }
  }

  args(sequence: number): string[] {
    const args = [`[${this.#claims.join('')}${sequence}]`, String.fromCharCode(...this.#steps)]
    if (this.#amendments.length > 0) args.push(`[${this.#amendments.join()}]`)
    return args
  }

  decode(buffer: Buffer): Result[][] {
    const reply = new Reply(buffer)
    const all: Result[][] = []
    for (let index = 0; index < this.#operations.length; index++) {
      const operation = this.#operations[index]!
      const { claims } = operation
      const repeats = this.#repeats[index]!
      if (repeats > 0) all.push([repeatOf(claims[0]!, all[index - 1]![0]!, repeats > 1) ?? reply.next(claims[0]!)])
      else if (resultCount(operation) === 0) all.push([])
      else all.push(claims.length === 1 ? [reply.next(claims[0]!)] : claims.map((claim) => reply.next(claim)))
    }
    return all
  }

  #add(operation: Operation): void {
    const { claims } = operation
    if (!isQuestion(operation)) this.#amendments.push(encodeAmendment(operation))
    const lastStep = isQuestion(operation) ? Step[operation.kind] : Step.amend
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index]!
      const step = operation.kind === 'take' && index < claims.length - 1 ? Step.part : lastStep
      this.#steps.push(step, this.#indexOfKey(this.#names.ofClaim(claim)), this.#indexOfClaim(claim))
    }
  }

  #indexOfKey(key: string): number {
    let index = this.#keyIndexes.get(key)
    if (index === undefined) {
      index = this.keys.push(key)
      this.#keyIndexes.set(key, index)
    }
    return index
  }

  #indexOfClaim(claim: Claim): number {
    const known = this.#latest.get(claim.rule)
    if (known !== undefined && asksTheSame(known.claim, claim)) return known.index
    const index = this.#claims.push(encodeClaim(claim, this.#now))
    this.#latest.set(claim.rule, { claim, index })
    return index
  }
}

/** Reads the script's numbers in order. */
class Reply {
  readonly #view: DataView
  readonly #at: number
  #offset = Float64Array.BYTES_PER_ELEMENT

  constructor(buffer: Buffer) {
    this.#view = new DataView(buffer.buffer, buffer.byteOffset, buffer.length)
    this.#at = this.#number()
  }

  next({ max }: Claim): Result {
    const first = this.#number()
    const isOrdinary = first >= 0
    const verdict = isOrdinary ? 'allowed' : VERDICTS[-1 - first]!
    const held = isOrdinary ? 0 : this.#number()
    const blockedMs = isOrdinary ? 0 : this.#number()
    const credited = isOrdinary ? 0 : this.#number()
    const generation = isOrdinary ? first : this.#number()
    const used = this.#number()
    const waitMs = this.#number()
    const emptyMs = this.#number()
    const remaining = blockedMs > 0 ? 0 : Math.max(0, max - used - held)
    return { verdict, used, held, remaining, waitMs, emptyMs, blockedMs, at: this.#at, generation, credited }
  }

  #number(): number {
    const number = this.#view.getFloat64(this.#offset, true)
    this.#offset += Float64Array.BYTES_PER_ELEMENT
    return number
  }
}

/** Whether it can go as a repeat. Not for buckets, where each take moves the reset, nor if refusals are counted. */
function isSameTake(operation: Operation, before: Operation): boolean {
  const claim = operation.claims[0]!
  const other = before.claims[0]!
  if (claim.key !== other.key || claim.space !== other.space || !asksTheSame(claim, other)) return false
  const areTakes = operation.kind === 'take' && before.kind === 'take'
  const areAlone = operation.claims.length === 1 && before.claims.length === 1
  return areTakes && areAlone && claim.cost > 0 && claim.rule.tolerated === 0 && claim.rule.algorithm !== 'token-bucket'
}

/** A repeat's result, worked out from the one before. Undefined for the first refusal, which is in the reply. */
function repeatOf({ rule, cost }: Claim, before: Result, followsRepeat: boolean): Result | undefined {
  if (before.verdict !== 'allowed') return followsRepeat ? before : undefined
  if (before.remaining < cost) return undefined
  const { verdict, waitMs, emptyMs, blockedMs, at, generation, credited } = before
  const used = rule.holds ? before.used : before.used + cost
  const held = rule.holds ? before.held + cost : before.held
  const remaining = before.remaining - cost
  return { verdict, used, held, remaining, waitMs, emptyMs, blockedMs, at, generation, credited }
}

function encodeAmendment({ kind, amount, receipt }: Amendment): string {
  if (kind !== 'credit') return `["${kind}",${amount}]`
  const { used, emptyMs, at, generation, credited, fastestRefill } = receipt!
  return JSON.stringify([kind, amount, { used, emptyMs, at, generation, credited, fastestRefill }])
}

function encodeClaim(claim: Claim, now: number): string {
  const { rule, max, cost, ahead, blockMs, holder } = claim
  let fields = `"max":${max},"cost":${cost},`
  if (neverFits(claim)) fields += '"neverFits":true,'
  if (rule.calendar !== undefined) fields += `"boundaries":[${boundariesAround(rule.calendar, now)}],`
  if (ahead > 0) fields += `"ahead":${ahead},`
  if (blockMs > 0) fields += `"blockMs":${blockMs},`
  if (holder !== undefined) fields += `"holder":{"id":${holder.id},"leaseMs":${holder.leaseMs}},`
  return `{${fields}${encodeRule(rule)}},`
}

/** This period's start and end. Near an edge, the neighbouring period's too, as Redis's clock may be in that one. */
function boundariesAround(calendar: Calendar, now: number): number[] {
  const { start, end } = periodAt(calendar, now)
  if (now - start < CLOCK_SLACK_MS) return [periodAt(calendar, start - 1).start, start, end]
  return [start, end, end - now < CLOCK_SLACK_MS ? periodAt(calendar, end).end : end]
}

/** The fields that the rule's algorithm reads. One that is off is left out, which Lua reads as nil. */
function encodeRule(rule: Rule): string {
  let text = encodedRules.get(rule)
  if (text === undefined) {
    const { algorithm, windowMs, idWindowMs, tolerated, blockLadder, segmentMs, refill, stepped, shadow } = rule
    const fields = {
      algorithm: !isConcurrency(rule) && algorithm,
      windowMs,
      tolerated: tolerated > 0 && tolerated,
      blockLadder,
      shadow,
      ...(algorithm === 'sliding-window' && { segmentMs }),
      ...(algorithm === 'token-bucket' && { refill, stepped, idWindowMs: idWindowMs > 0 && idWindowMs })
    }
    text = JSON.stringify(fields, (_name, value: unknown) => (value === false ? undefined : value)).slice(1, -1)
    encodedRules.set(rule, text)
  }
  return text
}
