-- Runs one batch, as batch.ts writes it. The last key remembers the reply, for a batch that is sent twice.
local keys = KEYS
local keyCount = #keys - 1
local values = call('MGET', unpack(keys))

-- The distinct claims, and last the batch's sequence number.
local claims = cjson.decode(ARGV[1])
local sequence = claims[#claims]

local remembered, rememberedAt = values[keyCount + 1], 0
if remembered and #remembered >= 16 then
  local rememberedSequence
  rememberedSequence, rememberedAt = unpackStruct('<dd', remembered)
  if rememberedSequence == sequence then return remembered end
end

for index = 1, #claims - 1 do
  local claim = claims[index]
  if claim.algorithm then claim.algorithm = need(claim.algorithm) end
end

local states, windowEnds = {}, {}
for index = 1, keyCount do states[index], windowEnds[index] = read(values[index]) end

-- The reply is the sequence number, the time, and four numbers for each answer.
local reply, size = { sequence, now }, 2
local function answer(after, outcome, remaining, resetMs, waitMs)
  reply[after + 1] = outcome
  reply[after + 2] = remaining
  reply[after + 3] = resetMs
  reply[after + 4] = waitMs
  return after + 4
end

-- A step is three bytes: its kind, its key and its claim. Every claim of a take but the last is a PART. A REPEAT has,
-- in place of a key, how many more times the take before it is made.
local steps = { string.byte(ARGV[2], 1, -1) }
local TAKE, PEEK, PART, REPEAT = 1, 2, 3, 4
local state, claim, outcome
local parts, isRefused, changes, changeCount = 0, false, nil, 0

for at = 1, #steps, 3 do
  local kind = steps[at]
  if kind <= PART then
    state, claim = states[steps[at + 1]], claims[steps[at + 2]]
    size = answer(size, decide(state, claim, now, kind == TAKE and not isRefused))
    outcome = reply[size - 3]
    if outcome < 0 and not claim.shadow then isRefused = true end
    if kind == PART then
      parts = parts + 1
    elseif isRefused then
      parts, isRefused = 0, false
    elseif parts > 0 then
      -- All pass, so the parts are decided again, and charged.
      for back = 1, parts do
        local part = at - 3 * back
        answer(size - 4 * (back + 1), decide(states[steps[part + 1]], claims[steps[part + 2]], now, true))
      end
      parts = 0
    end
  elseif kind == REPEAT then
    -- As many as fit are charged in one go. Any others are refused alike, and get one more answer between them.
    local repeats, cost, remaining = steps[at + 1], claim.cost, reply[size - 2]
    local fitting = outcome < 0 and 0 or min(repeats, floor(remaining / cost))
    if fitting > 0 then
      claim.cost = fitting * cost
      decide(state, claim, now, true)
      claim.cost = cost
    end
    if fitting < repeats then size = answer(size, decide(state, claim, now, false)) end
  else
    changes, changeCount = changes or cjson.decode(ARGV[3]), changeCount + 1
    local key, change, emptyMs = steps[at + 1], changes[changeCount], 0
    if change[1] == 'reset' then
      states[key] = read(false)
    elseif change[1] == 'block' then
      block(states[key], change[2], now)
    else
      emptyMs = amend(states[key], claims[steps[at + 2]], change, now)
    end
    size = answer(size, states[key].generation, 0, emptyMs, 0)
  end
end

-- Redis lets a script that has written go on even when memory is full, so the batch is whole or fails here.
-- A reply is kept for two minutes or a little more: renewing its expiry each time would cost as much as a decision.
reply = pack('<' .. string.rep('d', size), unpack(reply))
if now - now % 10000 == rememberedAt - rememberedAt % 10000 then
  call('SETRANGE', keys[keyCount + 1], '0', reply)
else
  call('SET', keys[keyCount + 1], reply, 'PX', '130000')
end

for index = 1, keyCount do write(keys[index], states[index], values[index], windowEnds[index]) end
return reply
