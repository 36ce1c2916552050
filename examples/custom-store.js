// A store of your own. The database here is a Map of JSON rows; put yours in its place.
import { decide, partitionOf, remoteStore } from 'fastify-rate-policies/core'

/** Stands for any database with transactions. */
export class Database {
  rows = new Map()
  #lastTransaction = Promise.resolve()

  /** Runs `work` while no other transaction does. A real one may lock just its ids, with or without a row. */
  transaction(work) {
    const result = this.#lastTransaction.then(work)
    this.#lastTransaction = result.catch(() => {})
    return result
  }

  /** The database's time in epoch milliseconds, so that all processes agree on it. */
  async now() {
    return Date.now()
  }

  async read(ids) {
    return ids.filter((id) => this.rows.has(id)).map((id) => ({ id, json: this.rows.get(id).json }))
  }

  /** A real one deletes rows some time after `expiresAt`. */
  async write(rows) {
    for (const { id, json, expiresAt } of rows) this.rows.set(id, { json, expiresAt })
  }
}

export function customStore(database, options) {
  const run = (operations) =>
    database.transaction(async () => {
      const ids = new Set(operations.flatMap(({ claims }) => claims.map(partitionOf)))
      const rows = await database.read([...ids])
      const states = new Map(rows.map(({ id, json }) => [id, JSON.parse(json)]))

      const results = decide(states, operations, await database.now())

      await database.write(
        [...states].map(([id, state]) => ({ id, json: JSON.stringify(state), expiresAt: state.expiresAt }))
      )
      return results
    })
  return remoteStore({ run }, options)
}
