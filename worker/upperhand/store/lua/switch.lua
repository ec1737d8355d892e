-- Puts a spare ledger in use, if the expected one still is. That one becomes a spare under a new
-- epoch, so everyone who knew it finds out at their next call.

local ROOT, NEW, OLD = unpack(KEYS)
local new, expected, format, epoch = unpack(ARGV)
if (redis.call('HGET', ROOT, 'ledger') or '') ~= expected or redis.call('HDEL', ROOT, 'spare:' .. new) == 0 then
  return 0
end
redis.call('HSET', ROOT, 'ledger', new, 'format', format, 'id', redis.call('HGET', NEW, 'epoch'))
if expected ~= '' then
  redis.call('HSET', ROOT, 'spare:' .. expected, 1)
  redis.call('HSET', OLD, 'epoch', epoch)
end
return 1
