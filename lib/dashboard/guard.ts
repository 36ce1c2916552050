import type { FastifyRequest } from 'fastify'
import { Forbidden, InvalidOption, show } from '../options/errors.js'
import type { Access } from './api.js'
import type { Authorize } from './schemas.js'

/** Says who may see the page, and who may change limits. */
export class Guard {
  readonly #authorize: Authorize

  constructor(authorize: Authorize) {
    this.#authorize = authorize
  }

  /** No answer is kept, as it may have come before the hook that says who the caller is. */
  async accessOf(request: FastifyRequest): Promise<Access | undefined> {
    const answer = await this.#authorize(request)
    if (!answer) return undefined
    const access = answer === true ? 'read' : typeof answer === 'string' && answer.trim().toLowerCase()
    if (access !== 'read' && access !== 'write') {
      const got = typeof answer === 'string' ? show(answer) : typeof answer
      throw new InvalidOption('dashboard', `authorize must return 'write', 'read' or something falsy, but gave ${got}`)
    }
    return access
  }

  async require(request: FastifyRequest, needed: Access): Promise<Access> {
    const access = await this.accessOf(request)
    if (access === undefined) throw new Forbidden('You may not see the rate limits')
    if (needed === 'write' && access !== 'write')
      throw new Forbidden('You may see the rate limits, but not change them')
    if (request.method === 'POST' && isFromElsewhere(request))
      throw new Forbidden('The request came from another origin')
    return access
  }
}

/** Scripts send neither header. Browsers send `Sec-Fetch-Site` to secure origins only, but no proxy can confuse it. */
function isFromElsewhere({ headers, host }: FastifyRequest): boolean {
  const site = headers['sec-fetch-site']
  if (site !== undefined) return site !== 'same-origin'
  const { origin } = headers
  if (origin === undefined) return false
  return !URL.canParse(origin) || ![host, headers.host].includes(new URL(origin).host)
}
