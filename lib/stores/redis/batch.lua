-- Runs one batch, as batch.ts writes it. The last key remembers the reply, for a batch that is sent twice.
local REPLY_TTL_MS = '120000'
local keys = KEYS
local keyCount = #keys - 1
local values = call('MGET', unpack(keys))

local sequence, claims, changes = unpack(cjson.decode(ARGV[1]))

local remembered = values[keyCount + 1]
if remembered and #remembered >= 16 and unpackStruct('<d', remembered) == sequence then return remembered end

for index = 1, #claims do
  local claim = claims[index]
  if claim.windowMs > 0 then claim.algorithm = need(claim.algorithm) end
end

local states, storedExpiries = {}, {}
for index = 1, keyCount do states[index], storedExpiries[index] = decode(values[index], now) end

-- A step is a byte for its kind, one for the number of claims, and for each the indexes of its key and its claim.
-- A REPEAT has, in place of the number of claims, how many more times the take before it is made.
local TAKE, AMEND, REPEAT = 1, 3, 4
local steps = { string.byte(ARGV[2], 1, -1) }
-- The reply is the sequence number and the time, then four numbers for each claim.
local reply, size = { sequence, now, 0, 0, 0, 0 }, 2
local at, stepCount, changeCount = 1, #steps, 0

while at < stepCount do
  local kind, first, last = steps[at], at + 2, at + 2 * steps[at + 1]
  if kind == REPEAT then
    -- As many as fit are charged in one go. Any others are refused alike, and get one more answer between them.
    local state, claim, repeats = states[steps[at - 2]], claims[steps[at - 1]], steps[at + 1]
    local cost = claim.cost
    local fitting = reply[size - 3] < 0 and 0 or min(repeats, floor(reply[size - 2] / cost))
    if fitting > 0 then
      claim.cost = fitting * cost
      decide(state, claim, now, true)
      claim.cost = cost
    end
    if fitting < repeats then
      reply[size + 1], reply[size + 2], reply[size + 3], reply[size + 4] = decide(state, claim, now, false)
      size = size + 4
    end
    last = at
  elseif kind == AMEND then
    changeCount = changeCount + 1
    local change, key, emptyMs = changes[changeCount], steps[first], 0
    if change[1] == 'reset' then
      states[key] = decode(false)
    elseif change[1] == 'block' then
      block(states[key], change[2], now)
    else
      emptyMs = amend(states[key], claims[steps[first + 1]], change, now)
    end
    reply[size + 1], reply[size + 2], reply[size + 3], reply[size + 4] = states[key].generation, 0, emptyMs, 0
    size = size + 4
  else
    -- The last claim is charged as it is decided. The others are decided again once it is known that all pass.
    local charges, answer = kind == TAKE, size
    for entry = first, last, 2 do
      local claim = claims[steps[entry + 1]]
      local outcome, remaining, resetMs, waitMs = decide(states[steps[entry]], claim, now, charges and entry == last)
      if outcome < 0 and not claim.shadow then charges = false end
      reply[size + 1] = outcome
      reply[size + 2] = remaining
      reply[size + 3] = resetMs
      reply[size + 4] = waitMs
      size = size + 4
    end
    if charges and first < last then
      for entry = first, last - 2, 2 do
        if reply[answer + 1] >= 0 then
          reply[answer + 1], reply[answer + 2], reply[answer + 3], reply[answer + 4] =
            decide(states[steps[entry]], claims[steps[entry + 1]], now, true)
        end
        answer = answer + 4
      end
    end
  end
  at = last + 2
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
