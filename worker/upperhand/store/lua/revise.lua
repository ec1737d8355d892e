-- Sets one field of a hash, and tells the selectors' mirrors which aspect to read again.

local STATE, HASH, REVISIONS = unpack(KEYS)
local aspect, field, value = unpack(ARGV)
if redis.call('HEXISTS', STATE, 'id') == 1 and redis.call('HGET', HASH, field) ~= value then
  redis.call('HSET', HASH, field, value)
  redis.call('HSET', REVISIONS, aspect, redis.call('HINCRBY', STATE, 'revision', 1))
end
return 1
