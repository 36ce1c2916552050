// The wire format between this process and batch.lua.
import { type Amendment, type Claim, idleClaim, type Verdict } from '../../algorithms/claim.js'
import type { Rule } from '../../policy/rule.js'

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

const KINDS = { take: 1, peek: 2, amend: 3, repeat: 4 }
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

/** Keys and equal claims are each sent once, and steps refer to them by index. */
export function encodeBatch(
  steps: readonly Step[],
  sequence: number,
  leaseMs: number
): { keys: string[]; args: string[] } {
  const keyIndexes = new Map<string, number>()
  const keys: string[] = []
  const latest = new Map<Rule, { claim: Claim; index: number }>()
  let claims = ''
  let claimCount = 0
  let changes = ''
  const bytes: number[] = []

  for (let index = 0; index < steps.length; index++) {
    const step = steps[index]!
    if (repeats(steps, index)) {
      if (repeats(steps, index - 1)) bytes[bytes.length - 1]!++
      else bytes.push(KINDS.repeat, 1)
      continue
    }
    const { action } = step
    const decides = isDecision(step)
    bytes.push(action === 'take' ? KINDS.take : decides ? KINDS.peek : KINDS.amend, step.claims.length)
    for (let position = 0; position < step.claims.length; position++) {
      const key = step.keys[position]!
      let keyIndex = keyIndexes.get(key)
      if (keyIndex === undefined) {
        keyIndex = keys.push(key)
        keyIndexes.set(key, keyIndex)
      }
      let claim = step.claims[position]!
      if (!decides) {
        changes += `,["${action}",${step.amount},${claim.receipt},${claim.generation},${claim.cost},${claim.blockMs}]`
        claim = idleClaim(claim)
      }
      let known = latest.get(claim.rule)
      if (known === undefined || !asksTheSame(known.claim, claim)) {
        claims += `,${encodeClaim(claim, leaseMs)}`
        known = { claim, index: ++claimCount }
        latest.set(claim.rule, known)
      }
      bytes.push(keyIndex, known.index)
    }
  }
  const json = `[${sequence},[${claims.slice(1)}]${changes === '' ? '' : `,[${changes.slice(1)}]`}]`
  return { keys, args: [json, String.fromCharCode(...bytes)] }
}

/** Writes the script's answers into the steps' claims. */
export function decodeReply(reply: Buffer, steps: readonly Step[]): void {
  const view = new DataView(reply.buffer, reply.byteOffset, reply.length)
  const now = view.getFloat64(NUMBER_SIZE, true)
  let offset = HEADER_SIZE
  // Math.trunc turns a whole double into a small integer where it can, which V8 stores without a box.
  const field = (index: number): number => Math.trunc(view.getFloat64(offset + index * NUMBER_SIZE, true))

  for (let index = 0; index < steps.length; index++) {
    const step = steps[index]!
    const decides = isDecision(step)
    if (repeats(steps, index) && deriveAnswer(step.claims[0]!, steps[index - 1]!.claims[0]!, repeats(steps, index - 1)))
      continue
    for (const claim of step.claims) {
      // The generation, or minus the verdict of a refusal.
      const outcome = field(0)
      if (decides) {
        claim.verdict = VERDICTS[outcome < 0 ? -outcome : 0]!
        claim.remaining = field(1)
        claim.resetMs = field(2)
        claim.waitMs = field(3)
      }
      if (decides || step.action === 'charge' || step.action === 'release') {
        claim.receipt = now + field(2)
        claim.generation = outcome
      }
      offset += ANSWER_SIZE
    }
  }
}

/** The step is the same take as the one before it. Not for buckets, where each take changes the reset time. */
function repeats(steps: readonly Step[], index: number): boolean {
  if (index === 0) return false
  const step = steps[index]!
  const before = steps[index - 1]!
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
  return `{"max":${max},"cost":${cost},"ahead":${ahead},"blockMs":${blockMs},${lease}${encodeRule(rule)}`
}

/** A flag that is off is left out, which Lua reads as false. */
function encodeRule(rule: Rule): string {
  let text = encodedRules.get(rule)
  if (text === undefined) {
    const { algorithm, windowMs, calendar, stepped, holds, shadow } = rule
    const own = { 'sliding-window': { segmentMs: rule.segmentMs }, 'token-bucket': { refill: rule.refill } }
    const fields = { algorithm, windowMs, calendar, stepped, holds, shadow, ...own[algorithm as keyof typeof own] }
    text = JSON.stringify(fields, (_name, value: unknown) => (value === false ? undefined : value)).slice(1)
    encodedRules.set(rule, text)
  }
  return text
}
