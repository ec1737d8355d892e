-- Numbers the names that are new, from 1, up to a limit. Numbers never change.

local STATE, NUMBERS, NAMES, REVISIONS = unpack(KEYS)
local part, limit = ARGV[1], tonumber(ARGV[2])
if redis.call('HEXISTS', STATE, 'epoch') == 0 then
  return 0
end

local count, before = redis.call('LLEN', NAMES), redis.call('LLEN', NAMES)
for i = 3, #ARGV do
  if count < limit and redis.call('HSETNX', NUMBERS, ARGV[i], count + 1) == 1 then
    count = redis.call('RPUSH', NAMES, ARGV[i])
  end
end
if count > before then
  redis.call('HSET', REVISIONS, part, redis.call('HINCRBY', STATE, 'revision', 1))
end
return count
