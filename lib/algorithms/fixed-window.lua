local DAY_MS = 86400000

-- Counts days in 400-year eras whose years start in March, so that the leap day comes last.
local function monthEnd(now)
  local day = floor(now / DAY_MS)
  local dayOfEra = (day + 719468) % 146097
  local year = floor((dayOfEra - floor(dayOfEra / 1460) + floor(dayOfEra / 36524) - floor(dayOfEra / 146096)) / 365)
  local function yearStart(y) return 365 * y + floor(y / 4) - floor(y / 100) + floor(y / 400) end
  local month = floor((5 * (dayOfEra - yearStart(year)) + 2) / 153)
  local nextMonth = min(yearStart(year) + floor((153 * (month + 1) + 2) / 5), yearStart(year + 1))
  return (day - dayOfEra + nextMonth) * DAY_MS
end

local function windowEnd(rule, now)
  if not rule.calendar then return now + rule.windowMs end
  if rule.calendar ~= 'month' then return now - now % rule.windowMs + rule.windowMs end
  return monthEnd(now)
end

return {
  isGradual = false,

  advance = function(state, rule, _, now)
    if now >= state.stamp then
      state.used = 0
    elseif state.stamp > now + rule.windowMs and not rule.calendar then
      state.stamp = now + rule.windowMs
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
