import { postgresStore, redisStore, sqliteStore } from 'fastify-rate-policies/core'

const openers = {
  async redis(url, options) {
    const client = new (await import('ioredis')).Redis(url).on('error', () => {})
    await client.ping()
    return { store: redisStore(client, options), close: () => client.disconnect() }
  },
  async postgres(url, options) {
    const pool = new (await import('pg')).Pool({ connectionString: url }).on('error', () => {})
    return { store: postgresStore(pool, options), pool, close: () => pool.end() }
  },
  async sqlite(url, options) {
    const database = new (await import('better-sqlite3')).default(url.replace('sqlite:', ''))
    return { store: sqliteStore(database, options), database, close: () => database.close() }
  },
  async builtin(url, options) {
    const database = new (await import('node:sqlite')).DatabaseSync(url.replace('builtin:', ''))
    return { store: sqliteStore(database, options), database, close: () => database.close() }
  }
}

/** The URL's scheme is `redis`, `postgres`, `sqlite` for better-sqlite3, or `builtin` for node:sqlite. */
export const openStore = (url, options) => openers[url.split(':')[0]](url, options)
