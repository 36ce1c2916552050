-- Lua has no big integers, so a product past 2^53 is divided while it is built, one bit of b at a time.
local function divideProduct(a, b, divisor)
  local product = a * b
  if product <= SAFE then
    local rest = product % divisor
    return (product - rest) / divisor, rest
  end
  local aWhole, aRest = floor(a / divisor), a % divisor
  local whole, rest, place = 0, 0, 2 ^ 52
  local function add(value)
    if rest >= divisor - value then whole, rest = whole + 1, rest - (divisor - value) else rest = rest + value end
  end
  while place >= 1 do
    whole = whole * 2
    add(rest)
    if b >= place then
      b, whole = b - place, whole + aWhole
      add(aRest)
    end
    place = place / 2
  end
  return whole, rest
end

local function refillOf(rule, limit)
  return rule.refill > 0 and rule.refill or limit > 0 and limit or 1
end

return {
  isGradual = true,

  advance = function(state, rule, limit, now)
    local elapsed = now - state.stamp
    if elapsed <= 0 then return end
    local windowMs, tokens = rule.windowMs, 0
    if rule.stepped then
      local periods = floor(elapsed / windowMs)
      tokens = periods * refillOf(rule, limit)
      state.stamp = state.stamp + periods * windowMs
    else
      local whole, rest = divideProduct(elapsed, refillOf(rule, limit), windowMs)
      local progress = state.carry + rest
      local carry = progress % windowMs
      tokens = whole + (progress - carry) / windowMs
      state.carry, state.stamp = carry, now
    end
    state.used = tokens < state.used and state.used - tokens or 0
  end,

  charge = function(state, _, amount, now)
    if state.used == 0 then state.stamp, state.carry = now, 0 end
    state.used = state.used + amount
  end,

  credit = function(state, rule, limit, amount, receipt, now)
    local left = rule.stepped and ceil((receipt - now) / rule.windowMs) * rule.windowMs or receipt - now
    local whole, rest = divideProduct(left, refillOf(rule, limit), rule.windowMs)
    state.used = state.used - min(amount, state.used, rest > 0 and whole + 1 or whole)
  end,

  timeToFree = function(state, rule, limit, permits, now)
    local refill = refillOf(rule, limit)
    local lead = state.used > 0 and state.stamp - now or 0
    if rule.stepped then return lead + ceil(permits / refill) * rule.windowMs end
    local whole, rest = divideProduct(permits, rule.windowMs, refill)
    local time = lead + whole + ceil((rest - (state.used > 0 and state.carry or 0)) / refill)
    return time > 1 and time or 1
  end
}
