import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { OverrideList } from '../api.js'
import { restoring } from './changes.js'
import { openDialog } from './dialog.js'
import { Frame } from './frame.js'
import { links } from './links.js'
import { useLive } from './live.js'
import { Filter, KeyLink, OverrideLine, ShowMore } from './parts.js'

const PAGE_SIZE = 50

export function OverridesView(): JSX.Element {
  const [search, setSearch] = useState('')
  const [limit, setLimit] = useState(PAGE_SIZE)
  return (
    <Frame live={useLive<OverrideList>('overrides', { search, limit })}>
      {({ status, overrides, total }) => (
        <section>
          <div class="heading">
            <h2>Overrides in force</h2>
            <Filter label="Filter overrides" onInput={setSearch} />
          </div>
          {total === 0 && (
            <p class="empty">{search ? 'None matches.' : 'None. Open a policy or a caller to make one.'}</p>
          )}
          <ul class="rows">
            {overrides.map((override) => (
              <li class="usage" key={JSON.stringify([override.policy, override.key])}>
                <div>
                  <a class="name" href={links.policy(override.policy)}>
                    {override.policy}
                  </a>{' '}
                  <KeyLink of={override.key} />
                  <OverrideLine override={override} now={status.now} />
                </div>
                {status.access === 'write' && status.storeProblem === undefined && (
                  <button type="button" onClick={() => openDialog(restoring(override))}>
                    Restore…
                  </button>
                )}
              </li>
            ))}
          </ul>
          <ShowMore shown={overrides.length} total={total} onClick={() => setLimit(Math.min(2 * limit, 10_000))} />
        </section>
      )}
    </Frame>
  )
}
