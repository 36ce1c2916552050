import { execFileSync } from 'node:child_process'
import t from 'tap'
import Type from 'typebox'
import { compileModule } from '../../dist/lib/options/compile.js'
import { validateLimit } from '../../dist/lib/options/limit.js'
import { Callback, Deadline, Duration, Instance, ValidDate, Whole } from '../../dist/lib/options/schema-kinds.js'
import { limiter } from '../../dist/lib/options/schemas.js'
import { validate } from '../../dist/lib/options/validate.js'

const { Optional, Union } = Type

const lengths = Union([Duration(1), Type.Array(Duration(1), { minItems: 1 })])
const source = compileModule({
  schema: Type.Object({
    block: Optional(Union([Duration(1), Type.Object({ for: lengths, after: Optional(Whole(1)) })])),
    anchor: Optional(Union([ValidDate(), Callback()])),
    maxWait: Optional(Deadline()),
    name: Optional(Type.String({ minLength: 1, maxLength: 3 })),
    client: Optional(Instance('a client', ['send']))
  })
})
const { schema } = await import(`data:text/javascript,${encodeURIComponent(source)}`)
const read = (options) => validate(schema, options, 'here')
const refuses = (t, options, message) => t.throws(() => read(options), { code: 'FST_RATE_INVALID_OPTION', message })

class Client {
  password = 'hunter2'
  send() {}
}

t.test('text is tidied inside unions, objects and arrays', async (t) => {
  t.strictSame(read({ block: { for: ['1s', ' 2 Min'], after: '3' } }), { block: { for: [1000, 120_000], after: 3 } })
})

t.test('undefined values are dropped, whatever their name', async (t) => {
  t.strictSame(read({ other: undefined, block: { for: 1, after: undefined } }), { block: { for: 1 } })
})

t.test("the caller's options are not changed", async (t) => {
  const options = { block: { for: ['1s'], after: undefined } }
  read(options)
  t.strictSame(options, { block: { for: ['1s'], after: undefined } })
})

t.test('later changes to the options do not reach the copy', async (t) => {
  const options = { block: { for: [5] }, anchor: new Date(7) }
  const clean = read(options)
  options.block.for.push(6)
  options.anchor.setTime(8)
  t.strictSame(clean, { block: { for: [5] }, anchor: new Date(7) })
})

t.test('an instance is passed on untouched', async (t) => {
  const client = new Client()
  t.equal(read({ client }).client, client)
})

t.test('a deadline may be Infinity', async (t) => {
  t.equal(read({ maxWait: Infinity }).maxWait, Infinity)
})

t.test('a fraction of a millisecond rounds up', async (t) => {
  t.equal(read({ block: 1.5 }).block, 2)
})

t.test('a duration below its minimum is not rounded up to it', async (t) => {
  refuses(t, { maxWait: -0.5 }, /maxWait must be .* from 0 ms, but is -0.5/)
})

t.test("text's length counts characters", async (t) => {
  t.equal(read({ name: '😀😀😀' }).name, '😀😀😀')
  refuses(t, { name: 'four' }, "here: name must be text of 1 to 3 characters, but is 'four'")
})

t.test('a bad item is named by its path, and shown as it was written', async (t) => {
  refuses(t, { block: { for: ['1s', '0s'] } }, /^here: block.for\[1\] must be milliseconds .*, but is '0s'$/)
})

t.test('a missing option is named', async (t) => {
  refuses(t, { block: { after: 1 } }, /^here: block.for must be .*, but is undefined$/)
})

t.test('a value that fits no branch is told every branch', async (t) => {
  refuses(t, { anchor: new Date('soon') }, 'here: anchor must be a valid Date, or a function, but is Invalid Date')
})

t.test('an instance in the wrong place is not printed', async (t) => {
  refuses(t, { name: new Client() }, /but is an object$/)
})

t.test("the names of Object's own members are unknown options", async (t) => {
  for (const name of ['__proto__', 'constructor']) {
    refuses(t, JSON.parse(`{ "${name}": { "block": 1 } }`), `unknown option '${name}'`)
  }
})

t.test("an unknown option of a limit lists the algorithm's options too", async (t) => {
  t.throws(() => validateLimit(limiter, { max: 1, timeWindow: 1, size: 1 }, 'here'), /options are: max, .*timeWindow/)
})

t.test('the build refuses a check that would need TypeBox at run time', async (t) => {
  t.throws(() => compileModule({ list: Type.Array(Type.String(), { uniqueItems: true }) }), /needs TypeBox's Hashing/)
})

t.test('options are checked where making code from text is forbidden', async (t) => {
  const program = `import { memoryStore } from 'fastify-rate-policies/core'
    try { memoryStore({ maxKeys: 0 }) } catch (error) { console.log(error.message) }`
  const flags = ['--disallow-code-generation-from-strings', '--input-type=module', '--eval', program]
  t.match(execFileSync(process.execPath, flags, { encoding: 'utf8' }), /maxKeys must be a whole number/)
})
