import type { FastifyInstance, FastifyRequest } from 'fastify'
import { announce } from '../listeners/log.js'

const WARNINGS = {
  FST_RATE_UNTRUSTED_PROXY:
    "A request has a forwarded address that Fastify does not use, so all callers behind that proxy share one quota. Set Fastify's trustProxy to the proxies' addresses, not their number, and have them send X-Forwarded-For",
  FST_RATE_PERMISSIVE_PROXY:
    "Fastify's trustProxy trusts every hop, so a caller can choose its address and escape its limit. Set it to the proxies' addresses",
  FST_RATE_LATE_IDENTITY:
    'request.user was set after the check, as in a NestJS guard, so users share the quota of their address. Authenticate in a hook and decorate the request with user, or call await request.checkRateLimit(policy) once the user is set',
  FST_RATE_NO_LIMITS:
    "The plugin has seen nothing that selects a policy. Pass it { max: 100, timeWindow: '1 minute' }, or await it and then declare routes with a config.rateLimit"
}

const FIRST_REQUESTS = 1000
const SAMPLE = 61

// Addresses reserved for documentation, which nobody has reason to trust.
const STRANGER = '203.0.113.1'
const FORGED = '192.0.2.1'

/** A deployment mistake shows in all traffic, so a sample of it is enough. */
function isSampled(count: number): boolean {
  return count <= FIRST_REQUESTS || count % SAMPLE === 0
}

/** Logs, once each, the deployment mistakes that only traffic shows. */
export class Diagnostics {
  readonly #app: FastifyInstance
  readonly #said = new Set<string>()
  #proxyChecks = 0
  #identityChecks = 0
  #hasProbedTrust = false
  #isDoneWithProxies = false

  constructor(app: FastifyInstance) {
    this.#app = app
  }

  checkProxy(request: FastifyRequest, ip: string | undefined): void {
    if (this.#isDoneWithProxies || !isSampled(++this.#proxyChecks)) return
    const { headers, socket } = request.raw
    const forwarded = headers['x-forwarded-for'] ?? headers.forwarded ?? headers['x-real-ip']
    if (forwarded === undefined) return
    if (ip === socket.remoteAddress) {
      // A proxy on the same machine may forward a local caller's address, which is also its own.
      if (ip === undefined || !forwarded.includes(ip.replace('::ffff:', '')))
        this.#warnOfProxy('FST_RATE_UNTRUSTED_PROXY')
    } else if (!this.#hasProbedTrust) {
      this.#hasProbedTrust = true
      // Fastify does not expose trustProxy, so ask it what it would make of a forged header.
      const raw = { headers: { 'x-forwarded-for': `${FORGED}${`, ${STRANGER}`.repeat(8)}` }, socket }
      const forgery = Object.create(request, { raw: { value: raw } }) as FastifyRequest
      if (forgery.ip === FORGED) this.#warnOfProxy('FST_RATE_PERMISSIVE_PROXY')
    }
  }

  noLimits(): void {
    this.#warn('FST_RATE_NO_LIMITS')
  }

  wantsIdentitySample(): boolean {
    return isSampled(++this.#identityChecks) && !this.#said.has('FST_RATE_LATE_IDENTITY')
  }

  lateIdentity(): void {
    this.#warn('FST_RATE_LATE_IDENTITY')
  }

  #warnOfProxy(code: keyof typeof WARNINGS): void {
    this.#isDoneWithProxies = true
    this.#warn(code)
  }

  #warn(code: keyof typeof WARNINGS): void {
    if (this.#said.has(code)) return
    this.#said.add(code)
    announce([this.#app.log], 'warn', code, WARNINGS[code])
  }
}
