import type { JSX } from 'preact'
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks'
import type { Change, Field, Values } from './changes.js'
import { call, Failure } from './client.js'
import { refresh } from './live.js'

const OPEN = 'open-dialog'
/** 1.000 is one to some people and a thousand to others. */
const HAS_SEPARATOR = /\d[,\s']\d|^[1-9]\d{0,2}(\.\d{3})+$/
const NOTICE_MS = 6000

export function openDialog(change: Change): void {
  dispatchEvent(new CustomEvent(OPEN, { detail: change }))
}

/** It lives outside the views, so that no refresh disturbs it. */
export function Dialogs(): JSX.Element {
  const [change, setChange] = useState<Change>()
  const [notice, setNotice] = useState('')
  useEffect(() => addEventListener(OPEN, (event) => setChange((event as CustomEvent<Change>).detail)), [])
  useEffect(() => {
    const timer = setTimeout(() => setNotice(''), NOTICE_MS)
    return () => clearTimeout(timer)
  }, [notice])
  return (
    <>
      {change && <Dialog change={change} onDone={setNotice} onClose={() => setChange(undefined)} />}
      <p class="notice" role="status">
        {notice}
      </p>
    </>
  )
}

interface DialogProps {
  readonly change: Change
  onDone(notice: string): void
  onClose(): void
}

function Dialog({ change, onDone, onClose }: DialogProps): JSX.Element {
  const dialog = useRef<HTMLDialogElement>(null)
  const [typed, setTyped] = useState<Values>({})
  const [failure, setFailure] = useState<Failure>()
  const [isSending, setSending] = useState(false)
  useLayoutEffect(() => dialog.current!.showModal(), [])

  const fields = change.fields?.(typed) ?? []
  const values = Object.fromEntries(fields.map(({ name, initial = '' }) => [name, typed[name] ?? initial]))
  const submit = async (event: Event): Promise<void> => {
    event.preventDefault()
    if (isSending) return
    const unclear = fields.find(({ name, isNumber }) => isNumber && HAS_SEPARATOR.test(values[name]!.trim()))
    if (unclear !== undefined) {
      setFailure(new Failure('refused', 'Write it as 1000 or 0.5, with no separator of thousands', unclear.name))
      return
    }
    setSending(true)
    try {
      await call(change.action, change.body(values))
      onDone(`Done: ${change.verb.toLowerCase()} ${change.subject}`)
      dialog.current?.close()
      // The button that opened it may be about to go.
      document.querySelector('main')!.focus()
    } catch (error) {
      setFailure(error as Failure)
      dialog.current?.querySelector<HTMLElement>(`[name="${(error as Failure).field}"]`)?.focus()
    }
    setSending(false)
    refresh()
  }
  const errorOf = ({ name }: Field): string | undefined =>
    failure?.field === name ? failure.message.replace(/^.*?: \w+ (?=must|belongs)/, 'It ') : undefined

  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby="dialog-title">
      <form onSubmit={submit}>
        <h2 id="dialog-title">
          {change.verb} {change.subject}
        </h2>
        {fields.map((field) => (
          <Input
            key={field.name}
            field={field}
            value={values[field.name]!}
            error={errorOf(field)}
            onInput={(value) => setTyped((old) => ({ ...old, [field.name]: value }))}
          />
        ))}
        <p class="preview">{change.preview(values)}</p>
        {failure && !fields.some(errorOf) && (
          <p class="refused" role="alert">
            {failure.message}{' '}
            {failure.kind === 'unreachable' && 'The change may have been made, so look before you try again.'}
          </p>
        )}
        <div class="actions">
          <button type="button" onClick={() => dialog.current!.close()}>
            Cancel
          </button>
          <button type="submit" class={change.isDrastic ? 'drastic' : 'primary'} aria-disabled={isSending}>
            {change.verb}
          </button>
        </div>
      </form>
    </dialog>
  )
}

interface InputProps {
  readonly field: Field
  readonly value: string
  readonly error: string | undefined
  onInput(value: string): void
}

function Input({ field: { name, label, choices, isNumber }, value, error, onInput }: InputProps): JSX.Element {
  const id = `field-${name}`
  const common = {
    id,
    name,
    value,
    'aria-invalid': error !== undefined,
    'aria-describedby': error && `${id}-error`,
    onInput: (event: Event) => onInput((event.currentTarget as HTMLInputElement).value)
  }
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {choices === undefined ? (
        <input {...common} autocomplete="off" inputMode={isNumber ? 'decimal' : 'text'} />
      ) : (
        <select {...common}>
          {choices.map(([choice, text]) => (
            <option key={choice} value={choice}>
              {text}
            </option>
          ))}
        </select>
      )}
      {error && (
        <p id={`${id}-error`} class="refused" role="alert">
          {error}
        </p>
      )}
    </div>
  )
}
