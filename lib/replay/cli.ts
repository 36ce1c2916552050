#!/usr/bin/env node
import { writeFileSync } from 'node:fs'
import { resolve } from 'node:path'
import { analyse } from './analyse.js'
import { readLimit, readPolicies } from './candidates.js'
import { HELP, readCommand } from './command.js'
import { asHtml } from './html.js'
import { asJson, asText } from './print.js'
import { readLogs } from './read-logs.js'
import { ReplayError } from './text.js'

async function run(args: string[]): Promise<string> {
  const command = readCommand(args)
  if (command === undefined) return HELP
  const { html, files, policyFiles, limits } = command
  // As in "--html *.log", where the file for the page was forgotten.
  if (
    html !== undefined &&
    (/\.(log|gz|[ct]sv|jsonl?)(\.\d+)?$/i.test(html) || files.some((file) => resolve(file) === resolve(html)))
  ) {
    throw new ReplayError('--html would overwrite what looks like a log. Name the page, as in --html report.html')
  }
  const candidates = [...limits.map(readLimit), ...(await Promise.all(policyFiles.map(readPolicies))).flat()]
  const report = analyse(await readLogs(command), candidates, command)
  if (html !== undefined) writeFileSync(html, asHtml(report))
  return command.json ? asJson(report) : asText(report)
}

try {
  console.log(await run(process.argv.slice(2)))
} catch (error) {
  // Those of the system, of parseArgs and of the plugin's validation have a code.
  if (!(error instanceof ReplayError) && (error as NodeJS.ErrnoException).code === undefined) throw error
  console.error(`replay: ${(error as Error).message}`)
  if ((error as NodeJS.ErrnoException).code?.startsWith('ERR_PARSE_ARGS')) console.error('See --help')
  process.exitCode = 1
}
// A module of policies may have opened connections.
process.stdout.write('', () => process.exit())
