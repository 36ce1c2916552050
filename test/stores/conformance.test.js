import { conformanceChecks } from 'fastify-rate-policies/conformance'
import t from 'tap'
import { onBothStores } from '../helpers/stores.js'

const test = await onBothStores(t)
for (const { name, run } of conformanceChecks) await test(name, (t, harness) => t.resolves(run(harness)))
