import { pipeline, Readable } from 'node:stream'
import { createGunzip } from 'node:zlib'
import { ignore } from '../support/maybe-promise.js'

export const LONGEST_LINE = 1 << 20
const GZIP_START = 0x1f
const CHUNK_SIZE = 1 << 16

/** Calls `onLine` for each line of text or gzip. Of one that is too long, it passes only the start. */
export async function readLines(input: Readable, onLine: (line: string, isCut: boolean) => void): Promise<void> {
  const decoder = new TextDecoder()
  let rest = ''
  let isCut = false
  let hadReturn = false
  const add = (part: string): void => {
    if (isCut) return
    rest += part
    isCut = rest.length > LONGEST_LINE
    if (isCut) rest = rest.slice(0, 200)
  }
  const endLine = (): void => {
    onLine(rest, isCut)
    rest = ''
    isCut = false
  }

  for await (const bytes of await unpacked(input)) {
    let text = decoder.decode(bytes as Buffer, { stream: true })
    if (hadReturn && text[0] === '\n') text = text.slice(1)
    hadReturn = text.endsWith('\r')
    if (text.includes('\r')) text = text.replace(/\r\n?/g, '\n')
    let start = 0
    for (let end = text.indexOf('\n'); end >= 0; end = text.indexOf('\n', start)) {
      add(text.slice(start, end))
      endLine()
      start = end + 1
    }
    add(text.slice(start))
  }
  if (rest !== '') endLine()
}

async function unpacked(input: Readable): Promise<AsyncIterable<unknown>> {
  const chunks = input[Symbol.asyncIterator]() as NodeJS.AsyncIterator<Buffer>
  const { value: first, done } = await chunks.next()
  async function* all(): AsyncGenerator<Buffer> {
    if (!done) yield first
    yield* chunks
  }
  if (done || first[0] !== GZIP_START) return all()
  return pipeline(Readable.from(all(), { objectMode: false }), createGunzip({ chunkSize: CHUNK_SIZE }), ignore)
}
