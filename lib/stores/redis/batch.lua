-- Runs one batch, as batch.ts writes it. The last key remembers the reply, for a batch that is sent twice.
local REPLY_TTL_MS = '120000'
local keys = KEYS
local keyCount = #keys - 1
local values = call('MGET', unpack(keys))

local batch = cjson.decode(ARGV[1])
local sequence, claims, steps = batch[1], batch[2], batch[3]

local remembered = values[keyCount + 1]
if remembered and #remembered >= 16 and unpackStruct('<d', remembered) == sequence then return remembered end

for index = 1, #claims do
  local claim = claims[index]
  if claim.windowMs > 0 then claim.algorithm = need(claim.algorithm) end
end

local states, storedExpiries = {}, {}
for index = 1, keyCount do states[index], storedExpiries[index] = decode(values[index], now) end

-- The reply is the sequence number and the time, then six numbers for each claim.
local reply, size = { sequence, now }, 2
local verdicts, waits = {}, {}
local at, stepCount = 1, #steps

while at <= stepCount do
  local step = steps[at]
  if step ~= 0 then
    -- A take of `step` claims, or a peek if negative. Each claim is a key's index and an index into `claims`.
    local charges = step > 0
    local first, last = at + 1, at + 2 * (charges and step or -step)
    for entry = first, last, 2 do
      local state, claim = states[steps[entry]], claims[steps[entry + 1]]
      refresh(state, claim, now)
      local verdict, waitMs = judge(state, claim, now)
      if verdict ~= ALLOWED and not claim.shadow then charges = false end
      verdicts[entry - at], waits[entry - at] = verdict, waitMs
    end
    for entry = first, last, 2 do
      local state, claim, verdict = states[steps[entry]], claims[steps[entry + 1]], verdicts[entry - at]
      if charges and verdict == ALLOWED then spend(state, claim, now) end
      reply[size + 1] = verdict
      reply[size + 2], reply[size + 3], reply[size + 4], reply[size + 5] =
        report(state, claim, verdict, waits[entry - at], now)
      reply[size + 6] = state.generation
      size = size + 6
    end
    at = last + 1
  else
    local key, claim, amendment, amount, receipt, generation = unpack(steps, at + 1, at + 6)
    local state, emptyMs = states[key], 0
    claim = claims[claim]
    if amendment == 'reset' then
      states[key] = emptyState()
    elseif amendment == 'block' then
      block(state, amount, now)
    else
      refresh(state, claim, now)
      amend(state, claim, amendment, amount, receipt, generation, now)
      emptyMs = select(4, report(state, claim, LIMIT, 0, now))
    end
    for offset = 1, 4 do reply[size + offset] = 0 end
    reply[size + 5], reply[size + 6] = emptyMs, state.generation
    size, at = size + 6, at + 7
  end
end

-- This write comes first: Redis lets a script that has written go on even when memory is full, so the batch is whole.
local packed = pack('<' .. string.rep('d', size), unpack(reply, 1, size))
call('SET', keys[keyCount + 1], packed, 'PX', REPLY_TTL_MS)

local lastExpiry, lastExpiryText
for index = 1, keyCount do
  local state, stored = states[index], values[index]
  local expiresAt = state.expiresAt
  if expiresAt <= now then
    if stored then call('DEL', keys[index]) end
  else
    local value = encode(state, now)
    if expiresAt ~= storedExpiries[index] or #value ~= #stored then
      if expiresAt ~= lastExpiry then lastExpiry, lastExpiryText = expiresAt, string.format('%d', expiresAt) end
      call('SET', keys[index], value, 'PXAT', lastExpiryText)
    elseif value ~= stored then
      -- Cheaper than SET, and it leaves the expiry as it is.
      call('SETRANGE', keys[index], '0', value)
    end
  end
end

return packed
