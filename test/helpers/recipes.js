import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import ts from 'typescript'

/** Writes the first sample under a heading of docs/recipes.md, as JavaScript, into a folder of its own. */
export function writeRecipe(t, heading, preamble = '') {
  const section = readFileSync('docs/recipes.md', 'utf8').split(`\n## ${heading}\n`)[1]
  const [, sample] = section.match(/^```ts\n(.*?)^```/ms)
  const { outputText } = ts.transpileModule(sample, { compilerOptions: { target: 'es2022', module: 'es2022' } })
  // Inside the project, where its imports resolve.
  mkdirSync('.tap', { recursive: true })
  const folder = mkdtempSync(resolve('.tap', 'recipe-'))
  t.teardown(() => rmSync(folder, { recursive: true }))
  const file = join(folder, 'recipe.js')
  writeFileSync(file, preamble + outputText)
  return { folder, file }
}

/** Runs that sample, with `given` as the names that it takes for granted. Resolves with its exports. */
export function runRecipe(t, heading, given) {
  globalThis.givenToRecipe = given
  const { file } = writeRecipe(t, heading, `const { ${Object.keys(given)} } = globalThis.givenToRecipe\n`)
  return import(pathToFileURL(file))
}

/** The plugin, but on this store, whatever options a sample gives it. */
export function onStore(plugin, store) {
  return Object.assign((app, options) => plugin(app, { ...options, store }), plugin)
}
