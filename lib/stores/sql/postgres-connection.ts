import { ignore } from '../../support/maybe-promise.js'
import { Timer, within } from '../../support/timers.js'

interface PostgresClient {
  query(config: { text: string; rowMode: 'array' }): Promise<unknown>
  release(destroy?: boolean): void
  on(event: 'error', listener: (error: Error) => void): unknown
  off(event: 'error', listener: (error: Error) => void): unknown
}

/** The part of a `Pool` of pg that we use. */
export interface PostgresPool {
  readonly totalCount: number
  readonly ending?: boolean
  connect(): Promise<PostgresClient>
}

type Rows = (string | null)[][]

/** Runs statements in one round trip, and resolves with the rows of the last. */
export type Query = (statements: string) => Promise<Rows>

/** After an error or a long silence the connection is closed, which ends its transaction and frees its locks. */
export async function withConnection<T>(
  pool: PostgresPool,
  patienceMs: number,
  work: (query: Query) => Promise<T>
): Promise<T> {
  const client = await connect(pool, patienceMs)
  const query: Query = async (text) => {
    const answer = await within(patienceMs, client.query({ text, rowMode: 'array' }))
    if (answer === undefined) throw new Error(`no answer within ${patienceMs} ms`)
    return ([answer].flat().at(-1) as { rows: Rows }).rows
  }
  // Without a listener, the event would end the process. The next query fails too, but does not say why.
  let cause: Error | undefined
  const onError = (error: Error): void => {
    cause ??= error
  }
  client.on('error', onError)
  try {
    const result = await work(query)
    client.off('error', onError)
    client.release()
    return result
  } catch (error) {
    client.release(true)
    throw (error as { code?: string }).code === undefined ? (cause ?? error) : error
  }
}

/** By default a pool waits for ever. The timer keeps no process alive, as a pool that has ended never answers. */
function connect(pool: PostgresPool, patienceMs: number): Promise<PostgresClient> {
  return new Promise((resolve, reject) => {
    const connecting = pool.connect()
    const deadline = new Timer(() => {
      reject(new Error(`no connection within ${patienceMs} ms`))
      connecting.then((late) => late.release(), ignore)
    }).start(patienceMs)
    connecting.then(resolve, reject).then(() => deadline.stop())
  })
}
