import type { FastifyBaseLogger, FastifyRequest } from 'fastify'
import { announce } from '../listeners/log.js'

const WARNINGS = {
  FST_RATE_UNTRUSTED_PROXY:
    "A request has a forwarded address that Fastify does not use, so all callers behind that proxy share one quota. Set Fastify's trustProxy to the proxies' addresses (a number trusts nobody), and have them send X-Forwarded-For",
  FST_RATE_PERMISSIVE_PROXY:
    "Fastify's trustProxy trusts every hop, so a caller can choose its address and escape its limit. Set it to the proxies' addresses",
  FST_RATE_LATE_IDENTITY:
    "A caller was identified after onRequest, so its request was counted twice over to get the right quota. Set hook: 'preHandler' on the policy to save that work"
}

const FIRST_REQUESTS = 1000
const SAMPLE = 61

// Addresses reserved for documentation, which nobody has reason to trust.
const STRANGER = '203.0.113.1'
const FORGED = '192.0.2.1'

/** Logs, once each, the deployment mistakes that only traffic shows. */
export class Diagnostics {
  hasSeenLateIdentity = false
  readonly #log: FastifyBaseLogger
  readonly #said = new Set<string>()
  #requests = 0
  #hasProbedTrust = false
  #isDoneWithProxies = false

  constructor(log: FastifyBaseLogger) {
    this.#log = log
  }

  checkProxy(request: FastifyRequest, ip: string | undefined): void {
    // A deployment mistake shows in all traffic, so a sample of it is enough.
    if (this.#isDoneWithProxies || (++this.#requests > FIRST_REQUESTS && this.#requests % SAMPLE !== 0)) return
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

  lateIdentity(): void {
    this.hasSeenLateIdentity = true
    this.#warn('FST_RATE_LATE_IDENTITY')
  }

  #warnOfProxy(code: keyof typeof WARNINGS): void {
    this.#isDoneWithProxies = true
    this.#warn(code)
  }

  #warn(code: keyof typeof WARNINGS): void {
    if (this.#said.has(code)) return
    this.#said.add(code)
    announce([this.#log], 'warn', code, WARNINGS[code])
  }
}
