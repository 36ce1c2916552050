// Slots move between the nodes of a cluster under load, and no caller gets more than its limit.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { createLimiter, redisStore } from 'fastify-rate-policies/core'
import { manageSlots } from '../../scripts/redis-slots.js'
import { connectRedis, shapeOf } from '../subjects/inputs.js'

const CALLERS = 2000
const MOVED_SLOTS = 4
/** About half of a slot's keys: they are spread over 16 slots. */
const KEYS_MOVED_AT_FIRST = 60
/** Each slot stays half moved for longer than the store's timeout, as one with many keys does. */
const HALF_MOVED_MS = 500

async function moveSlots(slots, prefix) {
  const places = new Map((await slots.locate(`${prefix}*spent:1?`)).map((place) => [place.slot, place]))
  assert.ok(places.size >= MOVED_SLOTS, 'the keys are in too few slots')
  for (const place of [...places.values()].slice(0, MOVED_SLOTS)) {
    const migration = await slots.startMigration(place)
    await migration.move(await migration.keysLeft(KEYS_MOVED_AT_FIRST))
    await sleep(HALF_MOVED_MS)
    await migration.finish()
  }
}

export async function reshard(cluster, cycle) {
  const prefix = `cycle-${cycle}:`
  const client = await connectRedis(cluster)
  const slots = manageSlots(cluster)
  const limiterOn = (store) => createLimiter({ name: 'quota', store, ...shapeOf('fixed-window', 1) })
  // Another store spends the quotas, so that the one under load can learn of them from Redis alone.
  const spender = limiterOn(redisStore(client, { prefix, timeout: '10s' }))
  const limiter = limiterOn(redisStore(client, { prefix }))
  try {
    await Promise.all(Array.from({ length: CALLERS }, (_, index) => spender.acquire(`spent:${index}`)))
    let isMoving = true
    const moved = moveSlots(slots, prefix).finally(() => {
      isMoving = false
    })
    const [spent, newcomers] = [[], []]
    while (isMoving) {
      for (let count = 0; count < 4; count++) spent.push(limiter.acquire(`spent:${spent.length % CALLERS}`))
      newcomers.push(limiter.acquire(`new:${newcomers.length}`))
      await Promise.race([moved, sleep(5)])
    }
    const passed = async (calls) => (await Promise.all(calls)).filter(({ allowed }) => allowed).length
    assert.equal(await passed(spent), 0, 'exhausted callers passed during a reshard')
    assert.equal(await passed(newcomers), newcomers.length, 'newcomers were refused during a reshard')
    const again = newcomers.map((_, index) => spender.acquire(`new:${index}`))
    assert.equal(await passed(again), 0, 'calls during a reshard went uncounted')
  } finally {
    await Promise.all([limiter.close(), spender.close()])
    slots.close()
    client.disconnect()
  }
}
