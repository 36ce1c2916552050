-- Uses every command that the main script does, so that a missing right shows at once. Returns the memory settings,
-- where the server tells them.
local seconds = redis.call('TIME')[1]
redis.call('MGET', KEYS[1])
redis.call('SET', KEYS[1], 'a', 'PXAT', string.format('%d', (seconds + 2) * 1000))
redis.call('SETRANGE', KEYS[1], '0', 'b')
redis.call('DEL', KEYS[1])
local memory = redis.pcall('INFO', 'memory')
return type(memory) == 'string' and memory or ''
