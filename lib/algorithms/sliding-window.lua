local function segmentOf(rule, time)
  return floor(time / rule.segmentMs)
end

return {
  isGradual = true,

  advance = function(state, rule, _, now)
    local log = state.log
    local length = #log
    local setBackMs = log[length - 1] - now
    if setBackMs > 0 then
      for entry = 1, length, 2 do log[entry] = log[entry] - setBackMs end
    end

    local expired = 0
    while expired < length and log[expired + 1] + rule.windowMs <= now do
      state.used = state.used - log[expired + 2]
      expired = expired + 2
    end
    if expired > 0 then state.log = { unpack(log, expired + 1, length) } end
  end,

  charge = function(state, rule, permits, now)
    local log = state.log
    if state.used == 0 then
      state.log = { now, permits }
    else
      local last = #log
      if segmentOf(rule, now) > segmentOf(rule, log[last - 1]) then
        log[last + 1], log[last + 2] = now, permits
      else
        log[last - 1], log[last] = now, log[last] + permits
      end
    end
    state.used = state.used + permits
  end,

  credit = function(state, rule, _, permits, receipt)
    local log = state.log
    local segment = segmentOf(rule, receipt.at)
    for entry = #log - 1, 1, -2 do
      if segmentOf(rule, log[entry]) == segment then
        local credited = min(permits, log[entry + 1])
        state.used = state.used - credited
        log[entry + 1] = log[entry + 1] - credited
        if log[entry + 1] == 0 then
          table.remove(log, entry)
          table.remove(log, entry)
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
