// BoldSign's webhook signature: "t=<epoch seconds>, s0=<hex>[, s1=<hex>]", an HMAC over the time and the raw body.
import { createHmac, timingSafeEqual } from 'node:crypto'

const TOLERANCE_SECONDS = 300

const digest = (secret, time, body) => createHmac('sha256', secret).update(`${time}.`).update(body).digest()

export function sign(secret, body, time = Math.floor(Date.now() / 1000)) {
  return `t=${time}, s0=${digest(secret, time, body).toString('hex')}`
}

export function isSigned(secret, body, header = '') {
  const { t: time, s0, s1 } = Object.fromEntries(header.split(',').map((field) => field.trim().split('=')))
  if (!(Math.abs(Date.now() / 1000 - Number(time)) <= TOLERANCE_SECONDS)) return false
  const expected = digest(secret, time, body)
  // There are two signatures while the secret is being replaced.
  return [s0, s1].some((hex = '') => /^[\da-f]{64}$/i.test(hex) && timingSafeEqual(Buffer.from(hex, 'hex'), expected))
}
