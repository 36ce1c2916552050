-- Held permits are leases, so that a crash frees them. state.holds has triples of a holder, its permits and their end.
local function find(holds, holder)
  local entry = 1
  while holds[entry] and holds[entry] ~= holder do entry = entry + 3 end
  return entry
end

local function heldBy(state, holder)
  return state.holds and state.holds[find(state.holds, holder) + 1] or 0
end

local function hold(state, holder, permits, ending)
  state.held = state.held + permits
  local holds = state.holds
  if not holds then
    state.holds = { holder, permits, ending }
    return
  end
  local entry = find(holds, holder)
  holds[entry] = holder
  holds[entry + 1] = (holds[entry + 1] or 0) + permits
  holds[entry + 2] = ending
end

local function release(state, holder, permits)
  local holds = state.holds
  if not holds then return end
  local entry = find(holds, holder)
  if not holds[entry] then return end
  local released = min(permits, holds[entry + 1])
  state.held = state.held - released
  holds[entry + 1] = holds[entry + 1] - released
  if state.held == 0 then
    state.holds = nil
  elseif holds[entry + 1] == 0 then
    for _ = 1, 3 do table.remove(holds, entry) end
  end
end

local function lapse(state, now)
  local holds, before = state.holds, state.held
  for entry = #holds - 2, 1, -3 do
    if holds[entry + 2] <= now then release(state, holds[entry], holds[entry + 1]) end
  end
  return before - state.held
end

local function lastLeaseEnd(state)
  local holds, last = state.holds, 0
  for entry = 1, #holds, 3 do last = max(last, holds[entry + 2]) end
  return last
end

return { heldBy = heldBy, hold = hold, release = release, lapse = lapse, lastLeaseEnd = lastLeaseEnd }
