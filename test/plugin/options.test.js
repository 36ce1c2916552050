import rateLimitPlugin from 'fastify-rate-policies'
import t from 'tap'
import { bareApp, build, limited, ok, perMinute } from '../helpers/app.js'

const start = async (t, options, route = {}) => {
  const app = await build(t, options)
  await app.get('/x', route, ok).ready()
  return app
}

t.test('a bad policy stops start-up, and the error names the place, the option and the value', async (t) => {
  const faults = [
    [perMinute(Number.NaN), /max .* NaN/],
    [perMinute(-1), /max .* -1/],
    [perMinute(1.5), /max .* 1\.5/],
    [perMinute(''), /max .* ''/],
    [perMinute('1e3'), /max .* '1e3'/],
    [perMinute(undefined), /max .* undefined/],
    [{ max: 1 }, /timeWindow .* undefined/],
    [{ max: 1, timeWindow: 'soon' }, /timeWindow .* 'soon'/],
    [{ max: 1, timeWindow: 0 }, /timeWindow .* 0/],
    [{ max: 1, timeWindow: '1M' }, /minutes or months/],
    [{ max: 1, timeWindow: { calendar: 'year' } }, /timeWindow.calendar .* 'year'/],
    [perMinute(1, { timewindow: 5 }), /unknown option 'timewindow'/],
    [perMinute(1, { algorithm: 'leaky' }), /algorithm .* 'leaky'/],
    [perMinute(1, { refill: 2 }), /'refill'.*token-bucket/],
    [perMinute(1, { algorithm: 'concurrency' }), /'timeWindow'/],
    [{ algorithm: 'concurrency', max: 1, count: 'failed' }, /count/],
    [perMinute(1, { queue: { limit: 1, maxwait: 5 } }), /'queue.maxwait'/],
    [perMinute(1, { queue: { limit: 1, maxWait: Infinity } }), /queue.maxWait .* Infinity/],
    [perMinute(1, { hook: 'beforeAuth', partitionBy: 'identity' }), /beforeAuth/],
    [perMinute(1, { keyGenerator: () => 1 }), /partitionBy/],
    [perMinute(1, { ban: 3 }), /block/],
    [perMinute(1, { groupId: 'a' }), /name it on each route/]
  ]
  for (const [policy, message] of faults) {
    for (const [place, options, route] of [
      ["policy 'p'", { policies: { p: policy } }],
      ['GET /x', {}, limited(policy)]
    ]) {
      const error = await start(t, options, route).catch((error) => error)
      t.match(error, { code: 'FST_RATE_INVALID_OPTION', message })
      t.ok(error.message.startsWith(place), error.message)
    }
  }
})

t.test('a mistake in the options of the plugin or a route stops start-up with a coded error', async (t) => {
  const faults = [
    [{ algorithm: 'token-bucket' }, {}, /default: \{ max/],
    [
      {
        redis: new (class Redis {
          password = 'hunter2'
        })()
      },
      {},
      /\(set to an object\). Write store: redisStore/
    ],
    [{ store: {} }, {}, /store must be a store, such as memoryStore/],
    [{ global: true }, {}, /global: expected .* true/],
    [{ default: 'nope' }, {}, /default: there is no policy named 'nope'/],
    [{ allowList: ['admin'] }, {}, /allowList .* 'admin'/],
    [{ allowList: ['10.0.0.0/33'] }, {}, /allowList/],
    [{ allowList: (_request, key) => key !== 'x' }, {}, /allowList gets the request alone/],
    [{ global: perMinute((_request, key) => key.length) }, {}, /max gets the request alone/],
    [{ statusCode: 200 }, {}, /statusCode/],
    [{ throttles: { t: { limits: [] } } }, {}, /throttle 't'/],
    [{ policies: { search: perMinute(1) } }, limited('Search'), /GET \/x: .*'Search'.*search/],
    [{}, limited(null), /null/],
    [{}, limited([false]), /stand alone/],
    [{}, { rateLimit: perMinute(1) }, /belongs in config/],
    [{}, { config: { ratelimit: perMinute(1) } }, /spelt config.rateLimit/]
  ]
  for (const [options, route, message] of faults)
    await t.rejects(start(t, options, route), { code: /^FST_RATE_/, message })
})

t.test('values are accepted as environment variables give them', async (t) => {
  for (const timeWindow of ['60000', ' 1 Minute ', '60S', '1m', 60_000]) {
    const global = { max: ' 100 ', timeWindow, algorithm: ' Fixed-Window', shadow: 'false', hook: 'PREHANDLER' }
    const app = await start(t, { global, headers: 'Both', ipv6Subnet: '64', statusCode: '503' })
    t.has((await app.inject('/x')).headers, { 'x-ratelimit-limit': '100', 'ratelimit-policy': '"global";q=100;w=60' })
  }
})

t.test('with no options it limits only the routes that ask', async (t) => {
  const app = bareApp(t).register(rateLimitPlugin, { logLevel: 'error' }).get('/', ok)
  t.notOk((await app.inject('/')).headers['x-ratelimit-limit'])
})
