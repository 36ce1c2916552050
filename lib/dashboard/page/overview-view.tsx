import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { Overview, PolicyStatus, ThrottleStatus } from '../api.js'
import { count, roughly } from '../words.js'
import { Frame } from './frame.js'
import { links } from './links.js'
import { useLive } from './live.js'
import { Badge, Callers, Filter, PolicyBadges, ShowMore, Traffic } from './parts.js'
import { totalsOf } from './phrases.js'

const PAGE_SIZE = 30

export function OverviewView(): JSX.Element {
  return (
    <Frame live={useLive<Overview>('overview')}>
      {({ status, policies, throttles, mostRefused }) => (
        <>
          <section>
            <h2>
              Who is being refused <small>in the last few minutes</small>
            </h2>
            <Callers
              callers={mostRefused}
              empty={status.storeProblem === undefined ? 'Nobody.' : 'Nobody on this replica.'}
              inShadow={(name) =>
                policies.some((each) => each.name === name && (each.override?.shadow ?? each.isShadow))
              }
            />
          </section>
          <Policies policies={policies} now={status.now} />
          {throttles.length > 0 && <Throttles throttles={throttles} />}
        </>
      )}
    </Frame>
  )
}

function Policies({ policies, now }: { policies: readonly PolicyStatus[]; now: number }): JSX.Element {
  const [filter, setFilter] = useState('')
  const [shown, setShown] = useState(PAGE_SIZE)
  // Sorted by kind and not by number, so that rows stay where they are while one reads.
  const rank = ({ history }: PolicyStatus): number => (totalsOf(history).refused > 0 ? 2 : Math.min(history.length, 1))
  const matches = policies
    .filter(({ name }) => name.toLowerCase().includes(filter.trim().toLowerCase()))
    .sort((a, b) => rank(b) - rank(a))
  return (
    <section>
      <div class="heading">
        <h2>
          Policies <small>in the last 15 minutes</small>
        </h2>
        {policies.length > 8 && <Filter label="Filter policies" onInput={setFilter} />}
      </div>
      {matches.length === 0 && (
        <p class="empty">{policies.length === 0 ? 'No policy is defined.' : 'No policy has that name.'}</p>
      )}
      <ul class="rows">
        {matches.slice(0, shown).map((policy) => (
          <PolicyRow key={policy.name} policy={policy} now={now} />
        ))}
      </ul>
      <ShowMore shown={shown} total={matches.length} onClick={() => setShown(2 * shown)} />
    </section>
  )
}

function PolicyRow({ policy, now }: { policy: PolicyStatus; now: number }): JSX.Element {
  const { allowed, refused, shadowRefused } = totalsOf(policy.history)
  return (
    <li class="policy">
      <div>
        <a class="name" href={links.policy(policy.name)}>
          {policy.name}
        </a>
        <PolicyBadges policy={policy} />
        <p class="muted">{policy.description}</p>
      </div>
      <Traffic policy={policy} now={now} isSmall />
      <div class="number">
        <p>{count(allowed)} allowed</p>
        {(refused > 0 || shadowRefused === 0) && (
          <p class={refused > 0 ? 'refused' : 'muted'}>{count(refused)} refused</p>
        )}
        {shadowRefused > 0 && <p class="shadow">{count(shadowRefused)} would be refused</p>}
      </div>
    </li>
  )
}

function Throttles({ throttles }: { throttles: readonly ThrottleStatus[] }): JSX.Element {
  return (
    <section>
      <h2>Outbound throttles</h2>
      <table>
        <thead>
          <tr>
            <th>Throttle</th>
            <th class="number">Running</th>
            <th class="number">Waiting</th>
            <th class="number">Pushed back</th>
          </tr>
        </thead>
        <tbody>
          {throttles.map(({ name, active, queued, throttled, pausedMs }) => (
            <tr key={name}>
              <td>
                {name} {pausedMs > 0 && <Badge tone="shadow">A pause ends in {roughly(pausedMs)}</Badge>}
              </td>
              <td class="number">{count(active)}</td>
              <td class="number">{count(queued)}</td>
              <td class="number">{count(throttled)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  )
}
