// Compiles lib/ to dist/lib/, turns the schemas into data with TypeBox's checks and the Lua into strings, and bundles.
// So users load a few files instead of sixty, no TypeBox (which takes longer than Fastify), and no .lua files
// (which their own bundlers would leave behind).
import { execFileSync } from 'node:child_process'
import { chmodSync, cpSync, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { isAbsolute } from 'node:path'
import { fileURLToPath } from 'node:url'
import { rollup } from 'rollup'

const DATA_MODULES = [
  'options/schemas',
  'outbound/schemas',
  'plugin/schemas',
  'stores/redis/script',
  'dashboard/schemas',
  'dashboard/assets',
  'replay/assets'
]

const root = new URL('../', import.meta.url)
const output = new URL('dist/lib/', root)

rmSync(new URL('dist', root), { recursive: true, force: true })
const tsc = createRequire(root).resolve('typescript/bin/tsc')
execFileSync(process.execPath, [tsc], { cwd: root, stdio: 'inherit' })
cpSync(new URL('lib', root), output, { recursive: true, filter: (path) => !/\.ts$|[\\/]page$/.test(path) })

const { compileModule } = await import(new URL('options/compile.js', output))
for (const name of DATA_MODULES) {
  const file = new URL(`${name}.js`, output)
  writeFileSync(file, compileModule(await import(file)))
  rmSync(new URL(`${name}.js.map`, output))
}

const compiled = (name) => fileURLToPath(new URL(`${name}.js`, output))
const withSourceMap = (path) =>
  existsSync(`${path}.map`) ? { code: readFileSync(path, 'utf8'), map: readFileSync(`${path}.map`, 'utf8') } : null
const bundle = await rollup({
  input: {
    index: compiled('index'),
    core: compiled('core'),
    cli: compiled('replay/cli'),
    dashboard: compiled('dashboard/index'),
    conformance: compiled('stores/conformance/index')
  },
  external: (id) => !id.startsWith('.') && !isAbsolute(id),
  plugins: [{ name: 'source-maps', load: withSourceMap }]
})
const dir = fileURLToPath(new URL('dist', root))
await bundle.write({
  dir,
  chunkFileNames: 'chunk-[hash].js',
  sourcemap: true,
  sourcemapExcludeSources: true,
  minifyInternalExports: false
})
chmodSync(new URL('dist/cli.js', root), 0o755)
writeFileSync(new URL('dist/.built', root), '')
