import type { JSX } from 'preact'
import type { Status } from '../api.js'
import { crediting, overriding, resetting, restoring, type Target, unblocking } from './changes.js'
import { openDialog } from './dialog.js'

/** The changes that make sense for a caller, or for a whole policy. */
export function Actions({ status, target }: { status: Status; target: Target }): JSX.Element | null {
  if (status.access !== 'write' || status.storeProblem !== undefined) return null
  const { policy, override, usage } = target
  const hasCounters = policy.kind !== 'adaptive'
  const mayHaveUse = hasCounters && usage?.used !== 0
  const changes = [
    !!usage?.blockedMs && unblocking(target),
    overriding(target),
    override !== undefined && restoring(override),
    usage !== undefined && mayHaveUse && policy.kind !== 'concurrency' && crediting(target),
    mayHaveUse && resetting(target)
  ].filter((change) => change !== false)
  return (
    <div class="actions">
      {changes.map((change) => (
        <button key={change.action} type="button" onClick={() => openDialog(change)}>
          {change.verb}…
        </button>
      ))}
    </div>
  )
}
