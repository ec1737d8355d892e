-- Gives the ledger a new id if it has the expected one, so that everyone's picture of it is void.
-- Any further keys are emptied, and the state with them.

local STATE = KEYS[1]
local expected, id, format, rebuilding = unpack(ARGV)
if (redis.call('HGET', STATE, 'id') or '') ~= expected then
  return 0
end
if #KEYS > 1 then
  for _, key in ipairs(KEYS) do
    redis.call('UNLINK', key)
  end
end
redis.call('HSET', STATE, 'id', id)
redis.call('HSETNX', STATE, 'format', format)
if rebuilding == '' then
  redis.call('HDEL', STATE, 'rebuilding')
else
  redis.call('HSET', STATE, 'rebuilding', rebuilding)
end
return 1
