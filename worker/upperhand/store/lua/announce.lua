-- Notes when a selector was last alive, and returns those that are. A day after one has gone, the
-- numbers of its writers' last calls are dropped.

local SELECTORS, STATE = unpack(KEYS)
local ALIVE_FOR, FORGOTTEN_AFTER = 3, 86400
local now = tonumber(redis.call('TIME')[1])

redis.call('ZADD', SELECTORS, ARGV[2] == 'alive' and now or now - 2 * ALIVE_FOR, ARGV[1])
for _, gone in ipairs(redis.call('ZRANGE', SELECTORS, '-inf', now - FORGOTTEN_AFTER, 'BYSCORE')) do
  redis.call('ZREM', SELECTORS, gone)
  for lane = 3, #ARGV do
    redis.call('HDEL', STATE, 'writer:' .. gone:match('%S+') .. ARGV[lane])
  end
end
return redis.call('ZRANGE', SELECTORS, now - ALIVE_FOR, '+inf', 'BYSCORE')
