import { detach } from '../support/text.js'
import { ReplayError } from './text.js'

const MOST_REQUESTS = 500_000_000
const MOST_CALLERS = 16_000_000
const GROWTH = 1 << 18
const RADIX = 1 << 16

/** It grows in place, so that a large log is never held twice. */
const growing = (bytesEach: number): ArrayBuffer => new ArrayBuffer(0, { maxByteLength: bytesEach * MOST_REQUESTS })

/** All the requests of the logs, in a few bytes each. */
export class Requests {
  count = 0
  readonly times = new Float64Array(growing(8))
  /** Places in `callers`. */
  readonly callerIds = new Int32Array(growing(4))
  /** Likewise, plus 1, where a user has an address too. */
  readonly addressIds = new Int32Array(growing(4))
  /** 0 where the log has none. */
  readonly statuses = new Uint16Array(growing(2))
  /** The keys of callers, and of their addresses. */
  readonly keys: string[] = []
  readonly isAddress: boolean[] = []
  readonly #ids = [new Map<string, number>(), new Map<string, number>()]

  /** Returns the request's place. */
  add(time: number, callerId: number, addressId: number | undefined, status: number): number {
    const place = this.count++
    if (place === this.times.length) this.#grow()
    this.times[place] = time
    this.callerIds[place] = callerId
    if (addressId !== undefined) this.addressIds[place] = addressId + 1
    this.statuses[place] = status
    return place
  }

  /** For a request that was added under its address. */
  setUser(place: number, callerId: number): void {
    this.addressIds[place] = this.callerIds[place]! + 1
    this.callerIds[place] = callerId
  }

  /** Undefined if nobody has had this key. */
  find(key: string, isAddress: boolean): number | undefined {
    return this.#ids[Number(isAddress)]!.get(key)
  }

  idOf(key: string, isAddress: boolean): number {
    const known = this.find(key, isAddress)
    if (known !== undefined) return known
    if (this.keys.length === MOST_CALLERS)
      throw new ReplayError(`it has over ${MOST_CALLERS} callers. Replay a part of it`)
    const own = detach(key)
    this.#ids[Number(isAddress)]!.set(own, this.keys.length)
    this.isAddress.push(isAddress)
    return this.keys.push(own) - 1
  }

  /** The address of a request, or -1 if it has none. */
  addressIdAt(place: number): number {
    const callerId = this.callerIds[place]!
    return this.isAddress[callerId] ? callerId : this.addressIds[place]! - 1
  }

  /** The requests' places, earliest first. A radix sort, as sorting with a function takes several times the memory. */
  inOrder(): Uint32Array {
    const { count, times } = this
    let [first, last] = [Infinity, 0]
    let order = new Uint32Array(count)
    let spare = new Uint32Array(count)
    for (let place = 0; place < count; place++) {
      order[place] = place
      first = Math.min(first, times[place]!)
      last = Math.max(last, times[place]!)
    }
    for (let unit = 1; unit <= last - first; unit *= RADIX) {
      const digitAt = (place: number): number => ((times[place]! - first) / unit) & (RADIX - 1)
      const starts = new Uint32Array(RADIX + 1)
      for (let place = 0; place < count; place++) starts[digitAt(place) + 1]!++
      for (let digit = 1; digit < RADIX; digit++) starts[digit]! += starts[digit - 1]!
      for (let index = 0; index < count; index++) spare[starts[digitAt(order[index]!)]!++] = order[index]!
      ;[order, spare] = [spare, order]
    }
    return order
  }

  #grow(): void {
    const length = this.times.length + GROWTH
    if (length > MOST_REQUESTS) throw new ReplayError(`it has over ${MOST_REQUESTS} requests. Replay a part of it`)
    for (const column of [this.times, this.callerIds, this.addressIds, this.statuses]) {
      column.buffer.resize(length * column.BYTES_PER_ELEMENT)
    }
  }
}
