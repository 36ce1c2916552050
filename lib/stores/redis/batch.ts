// The wire format between this process and batch.lua.
import type { Amendment, Claim, Verdict } from '../../algorithms/claim.js'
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

const VERDICTS: readonly Verdict[] = ['allowed', 'limit', 'blocked', 'too-costly']
const NUMBER_SIZE = 8
const HEADER_SIZE = 2 * NUMBER_SIZE
const ANSWER_SIZE = 6 * NUMBER_SIZE

const encodedRules = new WeakMap<Rule, string>()

export function isDecision({ action }: Step): boolean {
  return action === 'take' || action === 'peek'
}

/** Keys and equal claims are each sent once, and steps refer to them by index. */
export function encodeBatch(
  steps: readonly Step[],
  sequence: number,
  leaseMs: number
): { keys: string[]; text: string } {
  const keyIndexes = new Map<string, number>()
  const keys: string[] = []
  const latest = new Map<Rule, { claim: Claim; index: number }>()
  const claims: string[] = []
  const words: (number | string)[] = []

  for (const step of steps) {
    const count = step.claims.length
    words.push(step.action === 'take' ? count : step.action === 'peek' ? -count : 0)
    for (let position = 0; position < count; position++) {
      const key = step.keys[position]!
      let keyIndex = keyIndexes.get(key)
      if (keyIndex === undefined) {
        keyIndex = keys.push(key)
        keyIndexes.set(key, keyIndex)
      }
      const claim = step.claims[position]!
      let known = latest.get(claim.rule)
      if (known === undefined || !asksTheSame(known.claim, claim)) {
        known = { claim, index: claims.push(encodeClaim(claim, leaseMs)) }
        latest.set(claim.rule, known)
      }
      words.push(keyIndex, known.index)
      if (!isDecision(step)) words.push(step.action, step.amount, claim.receipt, claim.generation)
    }
  }
  return { keys, text: `[${sequence},[${claims.join()}],${JSON.stringify(words)}]` }
}

/** Writes the script's answers into the steps' claims. */
export function decodeReply(reply: Buffer, steps: readonly Step[]): void {
  const view = new DataView(reply.buffer, reply.byteOffset, reply.length)
  const now = view.getFloat64(NUMBER_SIZE, true)
  let offset = HEADER_SIZE
  const field = (index: number): number => view.getFloat64(offset + index * NUMBER_SIZE, true)

  for (const step of steps) {
    const decides = isDecision(step)
    for (const claim of step.claims) {
      if (decides) {
        claim.verdict = VERDICTS[field(0)]!
        // Math.trunc turns a whole double into a small integer, which V8 stores without a box.
        claim.remaining = Math.trunc(field(1))
        claim.resetMs = Math.trunc(field(2))
        claim.waitMs = Math.trunc(field(3))
      }
      if (decides || step.action === 'charge' || step.action === 'release') {
        claim.receipt = now + field(4)
        claim.generation = field(5)
      }
      offset += ANSWER_SIZE
    }
  }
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
