-- Format 1 of a partition's value: a four-byte mark and five doubles, then the rarer fields as MessagePack.
local HEAD, HEAD_SIZE, MARK = '<I4ddddd', 44, 0x01707266

local function emptyState()
  return { used = 0, stamp = 0, carry = 0, generation = 0, expiresAt = 0, blockedUntil = 0, held = 0 }
end

-- A value that is not ours, or has expired, reads as an unused partition.
local function decode(value, now)
  if not value or #value < HEAD_SIZE then return emptyState(), 0 end
  local mark, used, stamp, carry, generation, expiresAt = unpackStruct(HEAD, value)
  if mark ~= MARK or not (expiresAt > now) then return emptyState(), 0 end
  local state = {
    used = used, stamp = stamp, carry = carry, generation = generation, expiresAt = expiresAt, blockedUntil = 0, held = 0
  }
  if #value > HEAD_SIZE then
    local isValid, blockedUntil, counted, held, log, holds = pcall(cmsgpack.unpack, value:sub(HEAD_SIZE + 1))
    isValid = isValid and (log == false or type(log) == 'table') and (holds == false or type(holds) == 'table')
    if not isValid then return emptyState(), 0 end
    state.blockedUntil, state.held = blockedUntil, held
    if counted then state.counted = counted end
    if log then state.log = log end
    if holds then state.holds = holds end
  end
  return state, expiresAt
end

local function encode(state, now)
  local head = pack(HEAD, MARK, state.used, state.stamp, state.carry, state.generation, state.expiresAt)
  if not (state.log or state.holds or state.counted or state.blockedUntil > now) then return head end
  return head
    .. cmsgpack.pack(state.blockedUntil, state.counted or false, state.held, state.log or false, state.holds or false)
end
