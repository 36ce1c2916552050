import './style.css'
import { type JSX, render } from 'preact'
import { CallerView } from './caller-view.js'
import { Dialogs } from './dialog.js'
import { links, questionOf, useFragment } from './links.js'
import { OverridesView } from './overrides-view.js'
import { OverviewView } from './overview-view.js'
import { PolicyView } from './policy-view.js'

function View({ fragment }: { fragment: string }): JSX.Element {
  const { policy, search, caller, overrides } = Object.fromEntries(new URLSearchParams(fragment))
  if (policy !== undefined) return <PolicyView name={policy} />
  if (search !== undefined) return <CallerView question={{ search }} />
  if (caller !== undefined) return <CallerView question={questionOf(caller)} />
  return overrides === undefined ? <OverviewView /> : <OverridesView />
}

function search(event: Event): void {
  event.preventDefault()
  const text = new FormData(event.currentTarget as HTMLFormElement).get('caller') as string
  if (text.trim() !== '') location.hash = links.search(text)
}

function App(): JSX.Element {
  const fragment = useFragment()
  const tab = (href: string, label: string): JSX.Element => (
    <a href={href} aria-current={href === `#${fragment}` ? 'page' : undefined}>
      {label}
    </a>
  )
  return (
    <>
      <header>
        <h1>Rate limits</h1>
        <nav>
          {tab(links.overview, 'Overview')}
          {tab(links.overrides, 'Overrides')}
        </nav>
        <search>
          <form onSubmit={search}>
            <input
              type="search"
              name="caller"
              aria-label="User, address or key"
              placeholder="User, address or key"
              autocomplete="off"
              autocapitalize="off"
            />
            <button type="submit">Find</button>
          </form>
        </search>
      </header>
      <main tabIndex={-1}>
        <View key={fragment} fragment={fragment} />
      </main>
      <Dialogs />
    </>
  )
}

render(<App />, document.body.appendChild(document.createElement('div')))
