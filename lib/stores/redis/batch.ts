// The wire format between this process and batch.lua.
import { type Amendment, type Claim, copyClaim, idleClaim, type Verdict } from '../../algorithms/claim.js'
import type { Rule } from '../../algorithms/rule.js'

export type Action = 'take' | 'peek' | 'renew' | Amendment

export interface Step {
  readonly action: Action
  readonly claims: readonly Claim[]
  /** The Redis key of each claim. */
  readonly keys: readonly string[]
  readonly amount: number
  resolve(): void
  reject(error: Error): void
}

/** Indexes are sent as ASCII characters, which Lua reads far faster than JSON. */
export const MOST_CLAIMS = 127

const Kind = { take: 1, peek: 2, part: 3, repeat: 4, amend: 5 } as const
const VERDICTS: readonly Verdict[] = ['allowed', 'limit', 'blocked', 'too-costly']
const NUMBER_SIZE = 8
const HEADER_SIZE = 2 * NUMBER_SIZE
const ANSWER_SIZE = 4 * NUMBER_SIZE

const encodedRules = new WeakMap<Rule, string>()

export function isDecision({ action }: Step): boolean {
  return action === 'take' || action === 'peek'
}

/** The step that takes back an allowed claim. */
export function undoing({ rule, cost }: Claim): Pick<Step, 'action' | 'amount'> {
  return rule.holds ? { action: 'release', amount: 0 } : { action: 'credit', amount: cost }
}

/** Steps that go to Redis in one script call. Keys and equal claims are each sent once, and named by index. */
export class Batch {
  steps: Step[] = []
  readonly keys: string[] = []
  readonly #leaseMs: number
  readonly #keyIndexes = new Map<string, number>()
  /** The last claim that was sent for each rule. */
  readonly #latest = new Map<Rule, { claim: Claim; index: number }>()
  /** For each step, how many takes before it it repeats. */
  readonly #repeats: number[] = []
  readonly #bytes: number[] = []
  #claims = ''
  #distinctClaims = 0
  #allClaims = 0
  #changes = ''

  constructor(leaseMs: number) {
    this.#leaseMs = leaseMs
  }

  get isFull(): boolean {
    return this.#allClaims === MOST_CLAIMS
  }

  hasRoomFor({ claims }: Step): boolean {
    return this.#allClaims + claims.length <= MOST_CLAIMS
  }

  add(step: Step): void {
    const { action, claims, keys } = step
    const last = this.steps.length - 1
    const repeats = last >= 0 && isSameTake(step, this.steps[last]!) ? this.#repeats[last]! + 1 : 0
    this.steps.push(step)
    this.#repeats.push(repeats)
    this.#allClaims += claims.length
    if (repeats > 1) {
      this.#bytes[this.#bytes.length - 2] = repeats
    } else if (repeats === 1) {
      this.#bytes.push(Kind.repeat, 1, 0)
    } else if (action === 'take' || action === 'peek') {
      for (let index = 0; index < claims.length; index++) {
        const kind = action === 'peek' ? Kind.peek : index < claims.length - 1 ? Kind.part : Kind.take
        this.#bytes.push(kind, this.#indexOfKey(keys[index]!), this.#indexOfClaim(claims[index]!))
      }
    } else {
      const claim = claims[0]!
      this.#changes += `,["${action}",${step.amount},${claim.receipt},${claim.generation},${claim.cost},${claim.blockMs}]`
      this.#bytes.push(Kind.amend, this.#indexOfKey(keys[0]!), this.#indexOfClaim(idleClaim(claim)))
    }
  }

  args(sequence: number): string[] {
    const args = [`[${this.#claims}${sequence}]`, String.fromCharCode(...this.#bytes)]
    if (this.#changes !== '') args.push(`[${this.#changes.slice(1)}]`)
    return args
  }

  /** Leaves the callers' claims alone from now on: they use them again, so a late reply must not be written there. */
  abandon(): void {
    this.steps = this.steps.map((step) => ({ ...step, claims: step.claims.map((claim) => copyClaim(claim)) }))
  }

  /** Writes the script's answers into the steps' claims. */
  decode(reply: Buffer): void {
    const { steps } = this
    const view = new DataView(reply.buffer, reply.byteOffset, reply.length)
    // Math.trunc turns a whole double into a small integer where it can, which V8 stores without a box.
    const field = (offset: number, index: number): number =>
      Math.trunc(view.getFloat64(offset + index * NUMBER_SIZE, true))
    const now = field(0, 1)
    let offset = HEADER_SIZE
    for (let index = 0; index < steps.length; index++) {
      const step = steps[index]!
      const repeats = this.#repeats[index]!
      if (repeats > 0 && deriveAnswer(step.claims[0]!, steps[index - 1]!.claims[0]!, repeats > 1)) continue
      const decides = isDecision(step)
      for (const claim of step.claims) {
        // The generation, or minus the verdict of a refusal.
        const outcome = field(offset, 0)
        if (decides) {
          claim.verdict = VERDICTS[outcome < 0 ? -outcome : 0]!
          claim.remaining = field(offset, 1)
          claim.resetMs = field(offset, 2)
          claim.waitMs = field(offset, 3)
        }
        if (decides || step.action === 'charge' || step.action === 'release') {
          claim.receipt = now + field(offset, 2)
          claim.generation = outcome
        }
        offset += ANSWER_SIZE
      }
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
    this.#claims += `${encodeClaim(claim, this.#leaseMs)},`
    this.#latest.set(claim.rule, { claim, index: ++this.#distinctClaims })
    return this.#distinctClaims
  }
}

/** Not for buckets, where each take changes the reset time. */
function isSameTake(step: Step, before: Step): boolean {
  const claim = step.claims[0]!
  const other = before.claims[0]!
  if (claim.key !== other.key || claim.rule !== other.rule || claim.space !== other.space) return false
  const areLoneTakes = step.action === 'take' && before.action === 'take' && step.keys.length + before.keys.length === 2
  return areLoneTakes && asksTheSame(claim, other) && claim.cost > 0 && claim.rule.algorithm !== 'token-bucket'
}

/** Returns false for the first repeat that is refused, which has an answer of its own. */
function deriveAnswer(claim: Claim, before: Claim, followsRepeat: boolean): boolean {
  const isAllowed = before.verdict === 'allowed'
  if (isAllowed ? before.remaining < claim.cost : !followsRepeat) return false
  claim.verdict = before.verdict
  claim.remaining = isAllowed ? before.remaining - claim.cost : before.remaining
  claim.resetMs = before.resetMs
  claim.waitMs = before.waitMs
  claim.receipt = before.receipt
  claim.generation = before.generation
  return true
}

function asksTheSame(a: Claim, b: Claim): boolean {
  return a.max === b.max && a.cost === b.cost && a.ahead === b.ahead && a.blockMs === b.blockMs && a.holder === b.holder
}

function encodeClaim({ rule, max, cost, ahead, blockMs, holder }: Claim, defaultLeaseMs: number): string {
  const lease = rule.holds ? `"holder":${holder},"leaseMs":${rule.leaseMs || defaultLeaseMs},` : ''
  const rare = (ahead > 0 && cost > 0 ? `"ahead":${ahead},` : '') + (blockMs > 0 ? `"blockMs":${blockMs},` : '')
  return `{"max":${max},"cost":${cost},${rare}${lease}${encodeRule(rule)}`
}

/** A flag that is off is left out, which Lua reads as false. */
function encodeRule(rule: Rule): string {
  let text = encodedRules.get(rule)
  if (text === undefined) {
    const { algorithm, windowMs, calendar, stepped, holds, shadow } = rule
    const own = { 'sliding-window': { segmentMs: rule.segmentMs }, 'token-bucket': { refill: rule.refill } }
    const fields = {
      algorithm: windowMs > 0 && algorithm,
      windowMs,
      calendar,
      stepped,
      holds,
      shadow,
      ...own[algorithm as keyof typeof own]
    }
    text = JSON.stringify(fields, (_name, value: unknown) => (value === false ? undefined : value)).slice(1)
    encodedRules.set(rule, text)
  }
  return text
}
