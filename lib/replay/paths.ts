/** Undefined if there are no patterns. A pattern is a whole path, where `*` is anything. */
export function pathMatcher(patterns: readonly string[]): ((path: string) => boolean) | undefined {
  const matchers = patterns.map((pattern) => matcherOf(pattern.trim()))
  return matchers.length === 0 ? undefined : (path) => matchers.some((matches) => matches(path))
}

/** Not a regular expression, which would backtrack for minutes on a long path if the pattern has several stars. */
function matcherOf(pattern: string): (path: string) => boolean {
  const rooted = /^[/*]/.test(pattern) ? pattern : `/${pattern}`
  const [start = '', ...middle] = rooted.split('*')
  const end = middle.pop()
  if (end === undefined) return (path) => path === start
  return (path) => {
    if (!path.startsWith(start) || !path.endsWith(end)) return false
    let matched = start.length
    for (const part of middle) {
      const found = path.indexOf(part, matched)
      if (found < 0) return false
      matched = found + part.length
    }
    return matched <= path.length - end.length
  }
}
