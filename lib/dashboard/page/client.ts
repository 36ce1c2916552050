import type { Problem, Status } from '../api.js'

const TIMEOUT_MS = 8000

/** `login`: somebody else answered in the page's place, or the operator is no longer known. */
export class Failure extends Error {
  readonly kind: 'login' | 'unreachable' | 'refused'
  readonly field: string | undefined

  constructor(kind: Failure['kind'], message: string, field?: string) {
    super(message)
    this.kind = kind
    this.field = field
  }
}

/** A call with a body is a POST. The path is the browser's, which a proxy may have added to. */
export async function call<Answer>(path: string, body?: object): Promise<Answer> {
  const post = body && { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) }
  const url = `${location.origin}${location.pathname.replace(/\/$/, '')}/api/${path}`
  const response = await fetch(url, { ...post, redirect: 'manual', signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(
    () => {
      throw new Failure('unreachable', 'The server does not answer.')
    }
  )
  const { ok, status, type } = response
  const answer: unknown = await response.json().catch(() => undefined)
  if (ok && isOurs(answer)) return answer as Answer

  const unexplained = ok
    ? 'The server gave an answer that is not for this page.'
    : `The server answered with status ${status}.`
  const { message = unexplained, field } = (answer ?? {}) as Partial<Problem>
  if (status === 403 && /another origin|not change/.test(message)) throw new Failure('refused', message)
  const isLoginPage = ok && response.headers.get('content-type')?.includes('html')
  if (isLoginPage || type === 'opaqueredirect' || status === 401 || status === 403) {
    throw new Failure('login', 'Your login has expired, or no longer allows this.')
  }
  throw new Failure(answer === undefined ? 'unreachable' : 'refused', message, field)
}

/** An application's error handler may answer with a 200 too, which must not pass for numbers or for a change made. */
function isOurs(answer: unknown): boolean {
  const { status, done } = (answer ?? {}) as { status?: Partial<Status>; done?: unknown }
  return done === true || typeof status?.now === 'number'
}
