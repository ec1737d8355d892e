-- Sets fields of a hash, and tells the mirrors which part of the catalog to read again.

local STATE, HASH, REVISIONS = unpack(KEYS)
if redis.call('HEXISTS', STATE, 'epoch') == 0 then
  return 0
end
for i = 2, #ARGV, 2 do
  local part, field, value = ARGV[1], ARGV[i], ARGV[i + 1]
  if redis.call('HGET', HASH, field) ~= value then
    redis.call('HSET', HASH, field, value)
    redis.call('HSET', REVISIONS, part, redis.call('HINCRBY', STATE, 'revision', 1))
  end
end
return 1
