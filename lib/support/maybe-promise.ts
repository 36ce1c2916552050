export type MaybePromise<T> = T | Promise<T>

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof value === 'object' && value !== null && typeof (value as PromiseLike<unknown>).then === 'function'
}

/** Like `await`, but a plain value continues at once and makes no promise. */
export function andThen<T, R>(value: T | PromiseLike<T>, next: (value: T) => MaybePromise<R>): MaybePromise<R> {
  return isThenable(value) ? Promise.resolve(value as PromiseLike<T>).then(next) : next(value as T)
}

/** Like try and catch around an `await`, but a plain value makes no promise. */
export function attempt<T>(
  action: () => MaybePromise<T>,
  recover: (error: unknown) => MaybePromise<T>
): MaybePromise<T> {
  try {
    const result = action()
    return result instanceof Promise ? result.catch(recover) : result
  } catch (error) {
    return recover(error)
  }
}

/** One promise for whichever of the steps are still running, if any. */
export function both(first: MaybePromise<void>, second: MaybePromise<void>): MaybePromise<void> {
  return first && second ? Promise.all([first, second]).then(ignore) : first || second
}

/** Starts a step for every item at once. */
export function eachOf<T>(items: readonly T[], step: (item: T) => MaybePromise<void>): MaybePromise<void> {
  let running: MaybePromise<void> | undefined
  for (const item of items) running = both(running, step(item))
  return running
}

export function ignore(): void {}
