-- A claim here carries its rule's fields, and is shared by equal claims in a batch: answers are returned, not stored.
-- Its `ahead` and `blockMs` are nil where they would be 0.
local ALLOWED, LIMIT, BLOCKED, TOO_COSTLY = 0, 1, 2, 3
local UNKNOWN_WAIT, FOREVER_MS = -1, 1e13

local function charge(state, rule, amount, now)
  if amount == 0 or rule.windowMs == 0 then return end
  if state.used == 0 and state.held == 0 then lastGeneration, state.generation = lastGeneration + 1, lastGeneration + 1 end
  rule.algorithm.charge(state, rule, min(amount, SAFE - state.used), now)
end

local function refuse(state, claim, short, now)
  if claim.cost > claim.max or claim.max == 0 then return TOO_COSTLY, UNKNOWN_WAIT end
  local waitMs = short > 0 and UNKNOWN_WAIT or 0
  if short > 0 then
    if claim.windowMs > 0 then waitMs = min(claim.algorithm.timeToFree(state, claim, claim.max, short, now), FOREVER_MS) end
    if claim.blockMs and state.blockedUntil <= now then state.blockedUntil = now + claim.blockMs end
  end
  if state.blockedUntil > now then return BLOCKED, max(waitMs, state.blockedUntil - now) end
  return LIMIT, waitMs
end

-- judge and conclude in one, since calls are dear in Lua.
-- Returns the generation if allowed, else minus the verdict; then remaining, resetMs, waitMs and the time until empty.
local function decide(state, claim, now, mayCharge)
  local algorithm, limit, cost = claim.algorithm, claim.max, claim.cost

  local before, held = state.used, state.held
  if before > 0 then algorithm.advance(state, claim, limit, now) end
  if state.counted then state.counted = max(0, state.counted - (before - state.used)) end
  if held > 0 then
    charge(state, claim, need('leases').lapse(state, now), now)
    held = state.held
  end

  local used, blockedUntil, ahead = state.used, state.blockedUntil, claim.ahead
  local short = cost - (limit - used - held) + (ahead or 0)
  local verdict, waitMs = ALLOWED, 0
  if short > 0 or ahead or limit == 0 or blockedUntil > now then
    verdict, waitMs = refuse(state, claim, short, now)
    blockedUntil = state.blockedUntil
  elseif mayCharge and cost > 0 then
    if used == 0 and held == 0 then lastGeneration, state.generation = lastGeneration + 1, lastGeneration + 1 end
    if claim.holds then
      need('leases').hold(state, claim.holder, cost, now + claim.leaseMs)
      held = held + cost
    else
      algorithm.charge(state, claim, cost, now)
      used = used + cost
    end
  end

  local emptyMs = used > 0 and algorithm.timeToFree(state, claim, limit, used, now) or 0
  if emptyMs > FOREVER_MS then emptyMs = FOREVER_MS end
  local resetMs = blockedUntil > now + emptyMs and blockedUntil - now or emptyMs
  local remaining = (blockedUntil > now or used + held > limit) and 0 or limit - used - held
  state.expiresAt = held > 0 and max(now + resetMs, need('leases').lastLeaseEnd(state) + claim.windowMs) or now + resetMs
  if verdict ~= ALLOWED then return -verdict, remaining, resetMs, waitMs, emptyMs end
  waitMs = used > 1 and algorithm.isGradual and algorithm.timeToFree(state, claim, limit, 1, now) or resetMs
  return state.generation, remaining, resetMs, waitMs, emptyMs
end

local function block(state, durationMs, now)
  state.blockedUntil = max(state.blockedUntil, now + durationMs)
  state.expiresAt = max(state.expiresAt, state.blockedUntil)
end

-- The claim asks for nothing: its cost and blockMs come with the change. Returns the time until empty.
local function amend(state, claim, change, now)
  local amendment, amount, receipt, generation, cost, blockMs = unpack(change)
  decide(state, claim, now, false)
  local isLive = generation == state.generation and state.used > 0
  if amendment == 'credit' then
    if isLive and now < receipt then claim.algorithm.credit(state, claim, claim.max, amount, receipt, now) end
    state.counted = state.counted and min(state.counted, state.used)
  elseif amendment == 'count' then
    if isLive then state.counted = min((state.counted or 0) + amount, state.used) end
    if isLive and state.counted >= claim.max then block(state, blockMs, now) end
  elseif amendment == 'renew' then
    -- Only leases need this. It also restores the permits of live holders after Redis lost its data.
    local leases = need('leases')
    leases.hold(state, claim.holder, max(0, amount - leases.heldBy(state, claim.holder)), now + claim.leaseMs)
  else
    charge(state, claim, amount, now)
    if amendment == 'release' then need('leases').release(state, claim.holder, cost) end
  end
  return select(5, decide(state, claim, now, false))
end
