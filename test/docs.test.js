import { spawnSync } from 'node:child_process'
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import t from 'tap'

const read = (path) => readFileSync(path, 'utf8')
const pages = [
  'README.md',
  'CHANGELOG.md',
  ...readdirSync('docs')
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`)
]

// What the samples take for granted.
const GIVEN = `import type FastifyFactory from 'fastify'
import type { FastifyInstance } from 'fastify'
import type * as library from 'fastify-rate-policies'
declare module 'fastify' {
  interface FastifyRequest { user?: { id: string; isAdmin: boolean; tenant: string; plan: 'free' | 'pro'; subscribedAt: Date } }
}
declare global {
  const Fastify: typeof FastifyFactory, app: FastifyInstance, store: library.Store
  const rateLimitPlugin: typeof library.default, createThrottle: typeof library.createThrottle
  const authenticate: () => Promise<void>, handler: () => Promise<string>, runReport: () => Promise<object[]>
  const Database: new () => { now(): Promise<number> }, customStore: (database: object) => library.Store
  const AppModule: new () => object, AuthGuard: new () => { canActivate(): boolean }
  const pool: { end(): Promise<void> }
  const findDocuments: (count: number) => Promise<string[]>
  const sdk: { getDocument(id: string): Promise<object>; complete(prompt: string): Promise<{ tokens: number }> }
}`

t.test('the samples compile', async (t) => {
  const samples = pages.flatMap((page) => [...read(page).matchAll(/^```[jt]s\n(.*?)^```/gms)].map((match) => match[1]))
  t.ok(samples.length > 15)
  // Declared policy names would bind every other sample.
  const declaresNames = (sample) => sample.includes('RateLimitPolicyNames')
  for (const group of [false, true]) {
    const folder = join('.tap', 'samples', String(group))
    mkdirSync(folder, { recursive: true })
    const files = [GIVEN, ...samples.filter((sample) => declaresNames(sample) === group)].map((sample, index) => {
      writeFileSync(join(folder, `${index}.ts`), `${sample}\nexport {}\n`)
      return join(folder, `${index}.ts`)
    })
    const flags = '--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --types node'.split(' ')
    const { stdout, status } = spawnSync(process.execPath, ['node_modules/typescript/bin/tsc', ...flags, ...files], {
      env: {},
      encoding: 'utf8'
    })
    t.same([stdout, status], ['', 0])
  }
})

t.test('the errors page lists exactly the codes in the source', async (t) => {
  const codesIn = (text) => [...new Set(text.match(/FST_RATE_[A-Z_]+/g))].sort()
  const sources = readdirSync('lib', { recursive: true }).filter((path) => path.endsWith('.ts'))
  t.same(codesIn(read('docs/errors.md')), codesIn(sources.map((path) => read(join('lib', path))).join()))
})

t.test("the manual's store is the one that the tests run", async (t) => {
  t.ok(read('docs/custom-store.md').includes(read('examples/custom-store.js')))
})

t.test('links lead somewhere', async (t) => {
  for (const page of pages) {
    for (const [, path, anchor] of read(page).matchAll(/\]\(([^)#:]+)(?:#([^)]+))?\)/g)) {
      const target = join(dirname(page), path)
      const heading = new RegExp(`^#+ ${anchor?.replaceAll('-', '[- ]')}$`, 'im')
      t.ok(existsSync(target) && (!anchor || heading.test(read(target))), `${page}: ${path}`)
    }
  }
})
