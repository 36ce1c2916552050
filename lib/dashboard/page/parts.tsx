import type { ComponentChildren, JSX } from 'preact'
import { BUCKET_MS, BUCKETS, type Caller, type Key, type Override, type PolicyStatus } from '../api.js'
import { count } from '../words.js'
import { Chart, type Series } from './chart.js'
import { links } from './links.js'
import { changeText, clockTime, endText, keyParts, totalsOf } from './phrases.js'

export function KeyLink({ of }: { of: Key | undefined }): JSX.Element {
  const [kind, text] = keyParts(of)
  if (of === undefined) return <span>All callers</span>
  return (
    <a href={links.caller(of)}>
      <span class="muted">{kind}</span> <bdi>{text}</bdi>
    </a>
  )
}

export function Badge({ tone, children }: { tone?: string; children: ComponentChildren }): JSX.Element {
  return <span class={`badge ${tone ?? ''}`}>{children}</span>
}

export function OverrideLine({ override, now }: { override: Override; now: number }): JSX.Element {
  const { key, by, note } = override
  return (
    <p class="override">
      <strong>{key === undefined ? 'Override for all callers' : 'Override'}:</strong> {changeText(override)},{' '}
      {endText(override, now)}.{' '}
      {by && (
        <span class="muted">
          By <bdi>{by}</bdi>.{' '}
        </span>
      )}
      {note && <q>{note}</q>}
    </p>
  )
}

/** What a policy is doing now, apart from counting. */
export function PolicyBadges({ policy }: { policy: PolicyStatus }): JSX.Element {
  const { kind, queued, active, limits, override, isShadow } = policy
  const found =
    limits.length === 0 ? 'Not overloaded' : `Found: ${limits.map((limit) => count(limit)).join(' + ')} at once`
  return (
    <span class="badges">
      {(override?.shadow ?? isShadow) && <Badge tone="shadow">Shadow</Badge>}
      {override && <Badge tone="shadow">Overridden</Badge>}
      {kind === 'adaptive' && <Badge>{found}</Badge>}
      {active > 0 && <Badge>{count(active)} running</Badge>}
      {queued > 0 && <Badge tone="shadow">{count(queued)} waiting</Badge>}
    </span>
  )
}

export function Traffic({
  policy,
  now,
  isSmall
}: {
  policy: PolicyStatus
  now: number
  isSmall?: boolean
}): JSX.Element {
  const first = Math.floor(now / BUCKET_MS) - BUCKETS + 1
  const buckets = new Map(policy.history.map((bucket) => [bucket[0] - first, bucket]))
  const field = (index: number): number[] => Array.from({ length: BUCKETS }, (_, bar) => buckets.get(bar)?.[index] ?? 0)
  const shadowed = field(3)
  const series: Series[] = [
    { label: 'Allowed', tone: 'allowed', values: field(1).map((all, bar) => Math.max(0, all - shadowed[bar]!)) },
    { label: 'Refused', tone: 'refused', values: field(2) }
  ]
  if (totalsOf(policy.history).shadowRefused > 0)
    series.push({ label: 'Would have refused', tone: 'shadow', values: shadowed })
  const nameOf = isSmall ? undefined : (bar: number): string => clockTime((first + bar) * BUCKET_MS)
  return <Chart label="Requests every 15 seconds" series={series} nameOf={nameOf} />
}

interface CallersProps {
  readonly callers: readonly (Caller & { readonly policy?: string })[]
  readonly empty: string
  /** The policies whose refusals are only pretended. */
  readonly inShadow?: (policy: string) => boolean
  readonly refusedLabel?: string
}

export function Callers({ callers, empty, inShadow, refusedLabel = 'Refused' }: CallersProps): JSX.Element {
  if (callers.length === 0) return <p class="empty">{empty}</p>
  const allowedClass = inShadow ? 'number optional' : 'number'
  return (
    <table>
      <thead>
        <tr>
          <th>Caller</th>
          {inShadow && <th>Policy</th>}
          <th class={allowedClass}>Allowed</th>
          <th class="number">{refusedLabel}</th>
        </tr>
      </thead>
      <tbody>
        {callers.map(({ key, policy, allowed, refused }) => (
          <tr key={JSON.stringify([policy, key])}>
            <td>
              <KeyLink of={key} />
            </td>
            {policy !== undefined && (
              <td>
                <a href={links.policy(policy)}>{policy}</a> {inShadow?.(policy) && <Badge tone="shadow">Shadow</Badge>}
              </td>
            )}
            <td class={allowedClass}>{count(allowed)}</td>
            <td class="number">{count(refused)}</td>
          </tr>
        ))}
      </tbody>
    </table>
  )
}

export function ShowMore({
  shown,
  total,
  onClick
}: {
  shown: number
  total: number
  onClick(): void
}): JSX.Element | null {
  if (shown >= total) return null
  return (
    <p class="more">
      <span class="muted">
        {count(shown)} of {count(total)}
      </span>
      <button type="button" onClick={onClick}>
        Show more
      </button>
    </p>
  )
}

export function Filter({ label, onInput }: { label: string; onInput(text: string): void }): JSX.Element {
  return (
    <input
      type="search"
      aria-label={label}
      placeholder="Filter"
      onInput={(event) => onInput(event.currentTarget.value)}
    />
  )
}
