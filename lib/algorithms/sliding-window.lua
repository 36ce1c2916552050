local remove = table.remove

local function segmentOf(rule, time)
  return floor(time / rule.segmentMs)
end

return {
  isGradual = true,

  advance = function(state, rule, _, now)
    local log = state.log
    while log[1] and log[1] + rule.windowMs <= now do
      remove(log, 1)
      state.used = state.used - remove(log, 1)
    end
  end,

  charge = function(state, rule, amount, now)
    local log = state.log
    if state.used == 0 then
      state.log = { now, amount }
    else
      local last = #log
      if segmentOf(rule, now) > segmentOf(rule, log[last - 1]) then
        log[last + 1], log[last + 2] = now, amount
      else
        log[last - 1], log[last] = max(now, log[last - 1]), log[last] + amount
      end
    end
    state.used = state.used + amount
  end,

  credit = function(state, rule, _, amount, receipt)
    local log = state.log
    local segment = segmentOf(rule, receipt - rule.windowMs)
    for entry = #log - 1, 1, -2 do
      if segmentOf(rule, log[entry]) == segment then
        local credited = min(amount, log[entry + 1])
        state.used = state.used - credited
        log[entry + 1] = log[entry + 1] - credited
        if log[entry + 1] == 0 then
          remove(log, entry)
          remove(log, entry)
        end
        return
      end
    end
  end,

  timeToFree = function(state, rule, limit, permits, now)
    local used = state.used
    local beyond = permits - (used > limit and used or limit)
    local rounds = beyond > 0 and ceil(beyond / limit) or 0
    local wanted = permits - rounds * limit
    if wanted > used then return (rounds + 1) * rule.windowMs end
    local log = state.log
    local entry = #log - 1
    if wanted < used then
      entry = 1
      while wanted > log[entry + 1] do wanted, entry = wanted - log[entry + 1], entry + 2 end
    end
    return log[entry] - now + (rounds + 1) * rule.windowMs
  end
}
