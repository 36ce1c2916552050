import type { Board, Note } from '../board.js'

export class MemoryBoard implements Board {
  readonly now: () => number
  readonly #notes = new Map<string, Note>()
  readonly #reports = new Map<string, { text: string; expiresAt: number }>()
  #version = 0

  constructor(now: () => number) {
    this.now = now
  }

  write(note: Note, capacity: number): boolean {
    const notes = this.#notes
    if (!notes.has(note.id) && notes.size >= capacity) {
      for (const { id, expiresAt = Infinity } of notes.values()) if (expiresAt <= this.now()) notes.delete(id)
      if (notes.size >= capacity) return false
    }
    notes.set(note.id, note)
    this.#version++
    return true
  }

  erase(id: string): void {
    this.#notes.delete(id)
    this.#version++
  }

  read(): { version: string; notes: Note[] } {
    return { version: String(this.#version), notes: [...this.#notes.values()] }
  }

  report(process: string, text: string, lifetimeMs: number): void {
    this.#reports.set(process, { text, expiresAt: this.now() + lifetimeMs })
  }

  reports(): Map<string, string> {
    for (const [process, { expiresAt }] of this.#reports) if (expiresAt <= this.now()) this.#reports.delete(process)
    return new Map([...this.#reports].map(([process, { text }]) => [process, text]))
  }
}
