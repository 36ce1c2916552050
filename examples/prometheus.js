// node examples/prometheus.js, then point Prometheus at /metrics.
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus'
import { MeterProvider } from '@opentelemetry/sdk-metrics'
import Fastify from 'fastify'
import rateLimitPlugin from 'fastify-rate-policies'

const exporter = new PrometheusExporter({ preventServerStart: true })
const meter = new MeterProvider({ readers: [exporter] }).getMeter('fastify-rate-policies')

const app = Fastify()
await app.register(rateLimitPlugin, { meter, policies: { api: { max: 10, timeWindow: '1 minute' } }, global: 'api' })

app.get('/', async () => 'ok')
app.get('/metrics', { config: { rateLimit: false } }, (request, reply) => {
  exporter.getMetricsRequestHandler(request.raw, reply.hijack().raw)
})

const url = await app.listen({ host: '127.0.0.1', port: Number(process.env.PORT || 3000) })
console.log(`Listening on ${url}. Try: curl ${url}/ && curl ${url}/metrics`)
