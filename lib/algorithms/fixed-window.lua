-- batch.lua has picked the end of a calendar's period from those that came with the claim.
local function windowEnd(rule, now)
  return rule.periodEnd or now + rule.windowMs
end

return {
  isGradual = false,

  advance = function(state, rule, _, now)
    if now >= state.stamp then
      state.used = 0
    elseif state.stamp > (rule.periodEnd or now + rule.windowMs) then
      state.stamp = windowEnd(rule, now)
    end
  end,

  charge = function(state, rule, permits, now)
    if state.used == 0 then state.stamp = windowEnd(rule, now) end
    state.used = state.used + permits
  end,

  credit = function(state, _, _, permits)
    state.used = state.used - min(permits, state.used)
  end,

  timeToFree = function(state, rule, limit, permits, now)
    local used = state.used
    local ending = used > 0 and state.stamp or windowEnd(rule, now)
    local beyond = permits - (used > limit and used or limit)
    return beyond > 0 and ending - now + ceil(beyond / limit) * rule.windowMs or ending - now
  end
}
