// An outage frees nobody whom a server had refused.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'

/** Longer than the second for which a healthy store answers repeat refusals by itself. */
const OUTAGE_MS = 1500

async function statusOf(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(3000) })
  await response.arrayBuffer()
  return response.status
}

/** Uses up a quota and gets a guesser blocked. Returns their URLs on every server, each of which has refused them. */
export async function getRefused(servers, phase) {
  const urls = servers.flatMap(({ url }) => [`${url}/quota?phase=${phase}`, `${url}/guess?phase=${phase}`])
  for (const url of urls) {
    for (let tries = 0; (await statusOf(url)) !== 429; tries++) assert.ok(tries < 10, `${url} is never refused`)
  }
  return urls
}

/** Keeps asking for the length of an outage. */
export async function expectStillRefused(urls) {
  for (const end = performance.now() + OUTAGE_MS; performance.now() < end; await sleep(50)) {
    await Promise.all(urls.map(async (url) => assert.equal(await statusOf(url), 429, `an outage freed ${url}`)))
  }
}
