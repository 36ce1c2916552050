import { compare, table } from '../harness.js'

export async function load() {
  const names = ['fastify', 'fastify-rate-policies', 'fastify-rate-policies/core']
  const contenders = Object.fromEntries(names.map((name) => [name, { name }]))
  const figures = await compare('load', contenders, { rounds: 1, warmUp: 0, launches: 9 })
  return table(
    ['Import, alone in a new process', 'ms'],
    names.map((name) => [name, figures[name].ms])
  )
}
