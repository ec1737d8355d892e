local SELECTORS, STATE = unpack(KEYS)
local ALIVE_FOR, FORGOTTEN_AFTER = 3, 86400
local now = tonumber(redis.call('TIME')[1])

redis.call('ZADD', SELECTORS, now, ARGV[1])
for _, gone in ipairs(redis.call('ZRANGE', SELECTORS, '-inf', now - FORGOTTEN_AFTER, 'BYSCORE')) do
  redis.call('ZREM', SELECTORS, gone)
  for lane = 2, #ARGV do
    redis.call('HDEL', STATE, 'writer:' .. gone .. ARGV[lane])
  end
end
return redis.call('ZRANGE', SELECTORS, now - ALIVE_FOR, '+inf', 'BYSCORE')
