export default async function create({ name }) {
  const start = performance.now()
  await import(name)
  const ms = performance.now() - start
  return () => ({ ms })
}
