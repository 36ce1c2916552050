// The changes that an operator can make: their fields, what they will do, and what is sent.
import type { Key, Override, PolicyFacts, Usage } from '../api.js'
import { count } from '../words.js'
import { changeText, keyText } from './phrases.js'

export type Values = Readonly<Record<string, string>>

export interface Field {
  readonly name: string
  readonly label: string
  readonly initial?: string
  readonly choices?: readonly (readonly [value: string, label: string])[]
  readonly isNumber?: boolean
}

export interface Change {
  readonly action: 'override' | 'restore' | 'unblock' | 'credit' | 'reset'
  readonly verb: string
  readonly subject: string
  readonly isDrastic?: boolean
  fields?(values: Values): Field[]
  preview(values: Values): string
  body(values: Values): object
}

/** With no key, it is the whole policy. */
export interface Target {
  readonly policy: PolicyFacts
  readonly key?: Key
  readonly override?: Override
  readonly usage?: Usage
}

const ENDS = [
  ['15m', '15 minutes'],
  ['1h', '1 hour'],
  ['8h', '8 hours'],
  ['1d', '1 day'],
  ['7d', '7 days'],
  ['', 'No end']
] as const

const NUMBER_FIELDS: Readonly<Record<string, Field>> = {
  scale: { name: 'scale', label: 'Times the usual', initial: '2', isNumber: true },
  max: { name: 'max', label: 'New limit', isNumber: true },
  refill: { name: 'refill', label: 'New refill', isNumber: true }
}

/** Undefined for the ways that need a number. */
function fixedChange(way: string, { policy, key }: Target): Partial<Override> | undefined {
  if (way === 'shadow' || way === 'enforce') return { shadow: way === 'shadow' }
  if (way !== 'shut') return undefined
  // A caller's max of 0 holds even if the whole policy is put in shadow. A policy that is a shadow must be enforced.
  return { [key === undefined ? 'scale' : 'max']: 0, shadow: policy.isShadow ? false : undefined }
}

/** What else decides how an override turns out. */
function caveatsOf(change: Partial<Override>, { policy, key, override, usage }: Target): string[] {
  const whole = key === undefined ? undefined : usage?.policyOverride
  const wholeNumbers = changeText({ ...whole, shadow: undefined })
  const isInShadow = change.max === 0 ? policy.isShadow && whole?.shadow !== false : (whole?.shadow ?? policy.isShadow)
  const setsNumbers = (change.max ?? change.scale ?? change.refill) !== undefined
  return [
    override && `This replaces the present override (${changeText(override)}).`,
    setsNumbers && wholeNumbers && `The override for all callers (${wholeNumbers}) no longer applies to this one.`,
    key === undefined && !policy.isOnePool && 'What a caller has in an override of its own comes first.',
    change.shadow === undefined && isInShadow && 'The policy is in shadow, so it still refuses nobody.',
    !change.shadow && usage?.blockedMs && 'The block stays until it ends or you unblock.'
  ].filter((caveat): caveat is string => Boolean(caveat))
}

function about(policy: string, key: Key | undefined): Pick<Change, 'subject' | 'body'> {
  return { subject: `${keyText(key)} under ${policy}`, body: () => ({ policy, key }) }
}

function waysToOverride({ policy, key, usage }: Target): [string, string][] {
  const isAdaptive = policy.kind === 'adaptive'
  const isForKey = key !== undefined
  const ways: [string, string, boolean][] = [
    ['scale', isAdaptive ? 'Multiply the share' : 'Multiply the limit', isForKey || !isAdaptive],
    ['max', 'Set the limit', isAdaptive ? !isForKey : isForKey || policy.hasFixedMax],
    ['refill', 'Set the refill', policy.kind === 'bucket'],
    ['shut', 'Shut out', !isAdaptive],
    ['shadow', 'Count, but never refuse', true],
    ['enforce', 'Enforce', policy.isShadow || (isForKey && usage?.policyOverride?.shadow === true)]
  ]
  return ways.filter(([, , fits]) => fits).map(([way, label]) => [way, label])
}

export function overriding(target: Target): Change {
  const { policy, key, override } = target
  const ways = waysToOverride(target)
  const present = (way: string): number | undefined => override?.[way as 'max' | 'scale' | 'refill']
  const [firstWay] = ways.find(([way]) => present(way)) ?? ways[0]!
  return {
    ...about(policy.name, key),
    action: 'override',
    verb: 'Override',
    fields: ({ way = firstWay }) => [
      { name: 'way', label: 'Change', initial: way, choices: ways },
      ...(NUMBER_FIELDS[way]
        ? [{ ...NUMBER_FIELDS[way], ...(present(way) && { initial: String(present(way)) }) }]
        : []),
      { name: 'for', label: 'For', initial: '1h', choices: ENDS },
      { name: 'note', label: 'Note for the next person', initial: override?.note }
    ],
    preview(values) {
      const way = values.way!
      const change = fixedChange(way, target) ?? { [way]: Number(values[way]?.trim() || NaN) }
      const end = values.for ? `for ${ENDS.find(([value]) => value === values.for)![1]}` : 'until it is restored'
      const effect = `Under ${policy.name}, ${keyText(key)}: ${changeText(change) || '…'}, ${end}.`
      return [effect, ...caveatsOf(change, target)].join(' ')
    },
    body: (values) => ({
      policy: policy.name,
      key,
      ...(fixedChange(values.way!, target) ?? { [values.way!]: values[values.way!] }),
      for: values.for || undefined,
      note: values.note || undefined
    })
  }
}

export function restoring(override: Override): Change {
  const { policy, key } = override
  const preview = (): string => `The override for ${keyText(key)} under ${policy} (${changeText(override)}) ends now.`
  return { ...about(policy, key), action: 'restore', verb: 'Restore', preview }
}

export function unblocking({ policy, key, usage }: Target): Change {
  const isSpent = usage?.max !== undefined && usage.used! >= usage.max
  const warning = isSpent
    ? ' Its quota is used up, so its next request blocks it again unless you credit or override it.'
    : ''
  const preview = (): string => `The block on ${keyText(key)} is lifted, and what it has used stays.${warning}`
  return { ...about(policy.name, key), action: 'unblock', verb: 'Unblock', preview }
}

export function crediting({ policy, key }: Target): Change {
  return {
    ...about(policy.name, key),
    action: 'credit',
    verb: 'Credit',
    fields: () => [{ name: 'permits', label: 'Permits to give back', isNumber: true }],
    preview: ({ permits }) =>
      `The use of ${keyText(key)} falls by ${Number(permits) > 0 ? count(Number(permits)) : '…'}, but not below zero.`,
    body: ({ permits }) => ({ policy: policy.name, key, permits })
  }
}

export function resetting({ policy, key }: Target): Change {
  return {
    ...about(policy.name, key),
    action: 'reset',
    verb: 'Reset',
    isDrastic: true,
    preview: () =>
      `The use and the blocks of ${keyText(key)} under ${policy.name} are forgotten. This cannot be undone.`,
    body: () => ({ policy: policy.name, key, everybody: key === undefined })
  }
}
