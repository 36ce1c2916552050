// All that is particular to one provider. The rest of outbound/ knows only the common forms.

export interface Provider {
  /** Headers that give a wait in milliseconds. They win over Retry-After. */
  readonly waitMsHeaders?: readonly string[]
  /** Quota headers, with `remaining` and `reset` in their names, whose names do not say "rate limit". */
  readonly quotaHeaders?: RegExp
  /** Headers that look like a quota, but that nothing enforces. */
  readonly ignoredHeaders?: RegExp
  /** Where its SDK's errors keep the status, the response, or a wait in seconds. */
  readonly statusField?: string
  readonly responseField?: string
  readonly waitSecondsField?: string
  /** A limit that it does not report as used up. Without a named wait, retrying sooner than this is punished. */
  readonly hiddenLimit?: { readonly header: RegExp; readonly message: RegExp; readonly leastWaitMs: number }
}

export const PROVIDERS: Readonly<Record<string, Provider>> = {
  Atlassian: { ignoredHeaders: /^(x-)?beta-/ },
  AWS: { responseField: '$response' },
  Azure: { waitMsHeaders: ['retry-after-ms', 'x-ms-retry-after-ms'] },
  GitHub: {
    hiddenLimit: {
      header: /^x-(github-|ratelimit-(resource|used)$)/,
      message: /secondary rate limit/i,
      leastWaitMs: 60_000
    }
  },
  HubSpot: { statusField: 'code' },
  Slack: { waitSecondsField: 'retryAfter' },
  X: { quotaHeaders: /^x-(user|app)-limit-24hour-/ }
}

/** What any provider has under this name. */
export function quirks<Name extends keyof Provider>(name: Name): NonNullable<Provider[Name]>[] {
  return Object.values(PROVIDERS).flatMap((provider) => (provider[name] === undefined ? [] : [provider[name]!]))
}
