-- A claim here carries its rule's fields, and is shared by equal claims in a batch: answers are returned, not stored.
local ALLOWED, LIMIT, BLOCKED, TOO_COSTLY = 0, 1, 2, 3
local UNKNOWN_WAIT, FOREVER_MS = -1, 1e13

local function timeToFree(state, claim, permits, now)
  local time = claim.algorithm.timeToFree(state, claim, claim.max, permits, now)
  return time < FOREVER_MS and time or FOREVER_MS
end

local function beginGeneration(state)
  lastGeneration = lastGeneration + 1
  state.generation = lastGeneration
end

local function charge(state, rule, amount, now)
  if amount == 0 or rule.windowMs == 0 then return end
  local used = state.used
  if used == 0 and state.held == 0 then beginGeneration(state) end
  rule.algorithm.charge(state, rule, amount < SAFE - used and amount or SAFE - used, now)
end

local function refresh(state, claim, now)
  local before = state.used
  if before > 0 then claim.algorithm.advance(state, claim, claim.max, now) end
  if state.counted then state.counted = max(0, state.counted - (before - state.used)) end
  if state.held > 0 then charge(state, claim, need('concurrency').lapse(state, now), now) end
end

local function judge(state, claim, now)
  local limit, cost = claim.max, claim.cost
  if cost > limit or limit == 0 then return TOO_COSTLY, UNKNOWN_WAIT end
  local ahead = cost > 0 and claim.ahead or 0
  local short = cost - (limit - state.used - state.held) + ahead
  local verdict, waitMs = (short > 0 or ahead > 0) and LIMIT or ALLOWED, 0
  if short > 0 then
    waitMs = claim.windowMs > 0 and timeToFree(state, claim, short, now) or UNKNOWN_WAIT
    if claim.blockMs > 0 and state.blockedUntil <= now then state.blockedUntil = now + claim.blockMs end
  end
  if state.blockedUntil > now then return BLOCKED, max(waitMs, state.blockedUntil - now) end
  return verdict, waitMs
end

local function spend(state, claim, now)
  if not claim.holds then
    charge(state, claim, claim.cost, now)
  elseif claim.cost > 0 then
    if state.used == 0 and state.held == 0 then beginGeneration(state) end
    need('concurrency').hold(state, claim.holder, claim.cost, now + claim.leaseMs)
  end
end

local function block(state, durationMs, now)
  state.blockedUntil = max(state.blockedUntil, now + durationMs)
  state.expiresAt = max(state.expiresAt, state.blockedUntil)
end

local function amend(state, claim, amendment, amount, receipt, generation, now)
  local isLive = generation == state.generation and state.used > 0
  if amendment == 'credit' then
    if isLive and now < receipt then claim.algorithm.credit(state, claim, claim.max, amount, receipt, now) end
    state.counted = state.counted and min(state.counted, state.used)
  elseif amendment == 'count' then
    if isLive then state.counted = min((state.counted or 0) + amount, state.used) end
    if isLive and state.counted >= claim.max then block(state, claim.blockMs, now) end
  elseif amendment == 'renew' then
    -- Only leases need this. It also restores the permits of live holders after Redis lost its data.
    local holds = need('concurrency')
    holds.hold(state, claim.holder, max(0, amount - holds.heldBy(state, claim.holder)), now + claim.leaseMs)
  else
    charge(state, claim, amount, now)
    if amendment == 'release' then need('concurrency').release(state, claim.holder, claim.cost) end
  end
end

-- Returns remaining, resetMs, waitMs and the time until the state is empty.
local function report(state, claim, verdict, waitMs, now)
  local used, held = state.used, state.held
  local emptyMs = used > 0 and timeToFree(state, claim, used, now) or 0
  local blockedMs = state.blockedUntil - now
  local remaining = claim.max - used - held
  if blockedMs > 0 or remaining < 0 then remaining = 0 end
  local resetMs = emptyMs > blockedMs and emptyMs or blockedMs
  if verdict == ALLOWED then waitMs = used > 1 and timeToFree(state, claim, 1, now) or emptyMs end
  state.expiresAt = now + resetMs
  if held > 0 then state.expiresAt = max(state.expiresAt, need('concurrency').lastLeaseEnd(state) + claim.windowMs) end
  return remaining, resetMs, waitMs, emptyMs
end
