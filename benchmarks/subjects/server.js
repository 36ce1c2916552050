import { buildApp } from './apps.js'

export default async function create(args) {
  const url = await (await buildApp(args)).listen({ host: '127.0.0.1', port: 0 })
  return () => `${url}/0`
}
