import type { Http2ServerResponse } from 'node:http2'
import type { Socket } from 'node:net'
import type { FastifyReply } from 'fastify'
import { sharedListener, type Unsubscribe } from '../support/shared-listener.js'

const onSocketClose = sharedListener<Socket>((socket, listener) => {
  socket.on('close', listener)
  return () => socket.off('close', listener)
})

/** Calls back once, when the response is finished or gone: in a microtask if it already is. */
export function onResponseEnd(reply: FastifyReply, callback: () => void): Unsubscribe {
  const { raw } = reply
  const { socket } = reply.request.raw
  const { stream } = raw as unknown as Partial<Http2ServerResponse>
  const closes = stream ?? raw
  let isWatching = true
  const stop = (): void => {
    isWatching = false
    stopWatchingSocket?.()
  }
  const end = (): void => {
    if (!isWatching) return
    stop()
    callback()
  }
  // A pipelined response has no socket yet, and so hears nothing when the client leaves.
  const stopWatchingSocket = stream === undefined && raw.socket === null ? onSocketClose(socket, end) : undefined
  if (closes.destroyed || raw.writableFinished || socket?.destroyed) queueMicrotask(end)
  raw.on('finish', end)
  closes.on('close', end)
  return stop
}
