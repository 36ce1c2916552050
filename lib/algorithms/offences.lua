local STRIKES, STRIKES_END, BLOCKS, BLOCKS_END = 1, 2, 3, 4

local function offend(state, claim, now)
  local ladder = claim.blockLadder or { claim.blockMs }
  local offences = state.offences or { 0, 0, 0, 0 }
  state.offences = offences
  if offences[STRIKES_END] <= now then
    local isFixed = claim.algorithm and not claim.algorithm.isGradual
    offences[STRIKES] = 0
    offences[STRIKES_END] = isFixed and state.used > 0 and state.stamp or now + (claim.windowMs > 0 and claim.windowMs or claim.blockMs)
  end
  offences[STRIKES] = offences[STRIKES] + 1
  if offences[STRIKES] <= (claim.tolerated or 0) then return 0 end

  if offences[BLOCKS_END] <= now then offences[BLOCKS] = 0 end
  offences[BLOCKS] = offences[BLOCKS] + 1
  local durationMs = ladder[min(offences[BLOCKS], #ladder)]
  if #ladder > 1 then offences[BLOCKS_END] = now + durationMs + max(unpack(ladder)) end
  return durationMs
end

local function lastEnd(state)
  return max(state.offences[STRIKES_END], state.offences[BLOCKS_END])
end

return { offend = offend, lastEnd = lastEnd }
