import type { ComponentChildren, JSX } from 'preact'
import type { Status } from '../api.js'
import { count } from '../words.js'
import type { Live } from './live.js'
import { clockTime } from './phrases.js'

interface FrameProps<Data> {
  readonly live: Live<Data>
  readonly children: (data: Data) => ComponentChildren
}

/** Says how far a view can be trusted, and shows it once there is something to show. */
export function Frame<Data extends { status: Status }>({ live, children }: FrameProps<Data>): JSX.Element {
  const { data, loadedAt, failure, isStale } = live
  const isOld = failure !== undefined || isStale
  return (
    <>
      {isOld && (
        <div class="banner" role="alert">
          <strong>{failure?.message ?? 'Waiting for the server.'}</strong>{' '}
          {data && `These numbers are not live: they are from ${clockTime(loadedAt!)}.`}{' '}
          {failure?.kind === 'login' && (
            <button type="button" onClick={() => location.reload()}>
              Reload to sign in
            </button>
          )}
        </div>
      )}
      {!isOld && data && <Health status={data.status} />}
      {!isOld && !data && (
        <p class="empty" role="status">
          Loading…
        </p>
      )}
      <div class={isOld ? 'old' : undefined}>{data && children(data)}</div>
    </>
  )
}

function Health({ status }: { status: Status }): JSX.Element {
  const { storeProblem, isShared, replicas, replicasCutOff, access } = status
  if (storeProblem !== undefined) {
    return (
      <div class="banner" role="alert">
        <strong>The store cannot be read.</strong> These numbers are of one replica only, and limits cannot be changed.{' '}
        {storeProblem}
      </div>
    )
  }
  const parts = [
    'Live',
    isShared ? `Store healthy · ${count(replicas, 'replica')}` : 'Counting in the memory of this process',
    replicasCutOff > 0 && `${count(replicasCutOff)} of them counting alone`,
    access === 'read' && 'Read only'
  ]
  return <p class={replicasCutOff > 0 ? 'health unwell' : 'health'}>{parts.filter(Boolean).join(' · ')}</p>
}
