-- Sets fields of a hash, or deletes those whose value is empty, if the ledger still exists.

local STATE, HASH = unpack(KEYS)
if redis.call('HEXISTS', STATE, 'epoch') == 0 then
  return 0
end
for i = 1, #ARGV, 2 do
  if ARGV[i + 1] == '' then
    redis.call('HDEL', HASH, ARGV[i])
  else
    redis.call('HSET', HASH, ARGV[i], ARGV[i + 1])
  end
end
return 1
