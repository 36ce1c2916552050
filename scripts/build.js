// Compiles lib/ to dist/, then replaces the modules that only compute data with that data. Users then load
// neither TypeBox, which takes longer than Fastify, nor .lua files, which bundlers would leave behind.
import { execFileSync } from 'node:child_process'
import { cpSync, rmSync, writeFileSync } from 'node:fs'
import { createRequire } from 'node:module'

const DATA_MODULES = ['policy/schemas', 'outbound/schemas', 'plugin/schemas', 'stores/redis/script']

const root = new URL('../', import.meta.url)
const output = new URL('dist/lib/', root)

rmSync(new URL('dist', root), { recursive: true, force: true })
const tsc = createRequire(root).resolve('typescript/bin/tsc')
execFileSync(process.execPath, [tsc], { cwd: root, stdio: 'inherit' })
cpSync(new URL('lib', root), output, { recursive: true, filter: (path) => !path.endsWith('.ts') })

for (const name of DATA_MODULES) {
  const file = new URL(`${name}.js`, output)
  const constants = Object.entries(await import(file))
  writeFileSync(file, constants.map(([key, value]) => `export const ${key} = ${JSON.stringify(value)}\n`).join(''))
  rmSync(new URL(`${name}.js.map`, output))
}
writeFileSync(new URL('dist/.built', root), '')
