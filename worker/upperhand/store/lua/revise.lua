-- Sets fields of a hash, and tells the selectors' mirrors which aspects to read again.

local STATE, HASH, REVISIONS = unpack(KEYS)
if redis.call('HEXISTS', STATE, 'id') == 0 then
  return 0
end
for i = 1, #ARGV, 3 do
  local aspect, field, value = unpack(ARGV, i, i + 2)
  if redis.call('HGET', HASH, field) ~= value then
    redis.call('HSET', HASH, field, value)
    redis.call('HSET', REVISIONS, aspect, redis.call('HINCRBY', STATE, 'revision', 1))
  end
end
return 1
