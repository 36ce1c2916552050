local PERMITS, END, ENTRY_SIZE = 1, 2, 3

local function find(holds, id)
  local entry = 1
  while holds[entry] and holds[entry] ~= id do entry = entry + ENTRY_SIZE end
  return entry
end

local function heldBy(state, id)
  return state.holds and state.holds[find(state.holds, id) + PERMITS] or 0
end

local function hold(state, holder, permits, now)
  local holds = state.holds or { holder.id, 0, 0 }
  local entry = find(holds, holder.id)
  holds[entry] = holder.id
  holds[entry + PERMITS] = (holds[entry + PERMITS] or 0) + permits
  holds[entry + END] = now + holder.leaseMs
  state.holds, state.held, state.setAt = holds, state.held + permits, now
end

local function release(state, id, permits)
  local released = min(permits, heldBy(state, id))
  if released == 0 then return end
  local holds = state.holds
  local entry = find(holds, id)
  state.held = state.held - released
  holds[entry + PERMITS] = holds[entry + PERMITS] - released
  if state.held == 0 then
    state.holds = nil
  elseif holds[entry + PERMITS] == 0 then
    for _ = 1, ENTRY_SIZE do table.remove(holds, entry) end
  end
end

local function lapse(state, now)
  local holds, before = state.holds, state.held
  for entry = #holds - ENTRY_SIZE + 1, 1, -ENTRY_SIZE do
    if holds[entry + END] <= now then release(state, holds[entry], holds[entry + PERMITS]) end
  end
  return before - state.held
end

local function lastEnd(state)
  local holds, last = state.holds, 0
  for entry = 1, #holds, ENTRY_SIZE do last = max(last, holds[entry + END]) end
  return last
end

local function moveEnds(state, byMs)
  local holds = state.holds or {}
  for entry = 1, #holds, ENTRY_SIZE do holds[entry + END] = holds[entry + END] + byMs end
end

return { heldBy = heldBy, hold = hold, release = release, lapse = lapse, lastEnd = lastEnd, moveEnds = moveEnds }
