// Only the build runs this file, so users need neither esbuild nor Preact.
import { fileURLToPath } from 'node:url'
import { buildSync } from 'esbuild'

/** `entry` is a path below lib/. */
export function bundlePage(entry: string): { script: string; style: string } {
  const { outputFiles } = buildSync({
    absWorkingDir: fileURLToPath(new URL('../../..', import.meta.url)),
    entryPoints: [`lib/${entry}`],
    outdir: 'unwritten',
    write: false,
    bundle: true,
    minify: true,
    target: 'es2022',
    banner: { js: '/*! Includes Preact, (c) Jason Miller, MIT licence */' }
  })
  const textOf = (ending: string): string => outputFiles.find(({ path }) => path.endsWith(ending))!.text
  return { script: textOf('.js'), style: textOf('.css') }
}
