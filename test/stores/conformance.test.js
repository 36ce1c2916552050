import { conformanceChecks } from 'fastify-rate-policies/conformance'
import t from 'tap'
import { onEveryStore } from '../helpers/stores.js'

const test = await onEveryStore(t)
for (const { name, run } of conformanceChecks) await test(name, (t, harness) => t.resolves(run(harness)))
