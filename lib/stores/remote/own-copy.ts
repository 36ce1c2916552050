import type { Claim } from '../../algorithms/operation.js'
import { detach } from '../../support/text.js'

/** A claim that may outlive its call. Its key does not keep alive the body or header that it was cut from. */
export function ownCopy(claim: Claim): Claim {
  return { ...claim, key: detach(claim.key) }
}
