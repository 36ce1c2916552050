// V8 keeps a whole string alive for the sake of a part that was cut from it, so whatever keeps a key must copy it.
import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import t from 'tap'
import { freePort } from '../../scripts/redis-server.js'
import { realRedis } from '../helpers/stores.js'

const SCRIPT = fileURLToPath(new URL('../helpers/padded-keys.js', import.meta.url))

const { server } = await realRedis(t)
const stores = { memory: [], Redis: [server.url], 'Redis in an outage': [`redis://127.0.0.1:${await freePort()}`] }

for (const [name, args] of Object.entries(stores)) {
  await t.test(`${name}: 40 keys that were cut from 1 MB each do not keep that text`, async (t) => {
    const { stdout } = await promisify(execFile)(process.execPath, ['--expose-gc', SCRIPT, ...args], { env: {} })
    const { refused, keptMb } = JSON.parse(stdout)
    t.equal(refused, 40)
    t.ok(keptMb < 10, 'a few MB at most', { keptMb })
  })
}
