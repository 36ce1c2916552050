import { type Claim, isGranted, isQuestion, type Operation, type Result, undo } from '../../algorithms/operation.js'

type Run = (operation: Operation) => Promise<readonly Result[]>

/** For claims that cannot be decided in one step: asks each group apart, and undoes them all if one refuses or fails. */
export async function runInParts(
  operation: Operation,
  groupOf: (claim: Claim) => unknown,
  run: Run
): Promise<readonly Result[]> {
  if (!isQuestion(operation)) return run(operation)
  const groups = operation.claims.map(groupOf)
  const results = new Map<Claim, Result>()
  const granted: Claim[] = []
  let isWhole = true

  const askPart = async (group: unknown): Promise<void> => {
    const part = { kind: operation.kind, claims: operation.claims.filter((_claim, index) => groups[index] === group) }
    const answers = await run(part)
    for (const [index, claim] of part.claims.entries()) results.set(claim, answers[index]!)
    if (isGranted(part, answers))
      granted.push(...part.claims.filter((claim) => results.get(claim)!.verdict === 'allowed'))
    else isWhole = false
  }
  const undoClaim = async (claim: Claim): Promise<void> => {
    const [after] = await run(undo(claim, results.get(claim)!))
    results.set(claim, after!)
  }

  const outcomes = await Promise.allSettled([...new Set(groups)].map(askPart))
  const failure = outcomes.find((outcome) => outcome.status === 'rejected')
  if (failure !== undefined || !isWhole) await Promise.allSettled(granted.filter(({ cost }) => cost > 0).map(undoClaim))
  if (failure !== undefined) throw failure.reason
  return operation.claims.map((claim) => results.get(claim)!)
}
