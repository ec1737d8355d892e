-- Hands out the chunks that are due. They are hidden from other selectors for a while, and come
-- due again by themselves if this one dies before it has closed them.

local HIDDEN_FOR = 5000

if redis_call('HGET', STATE, 'id') ~= call.ledger then -- a rebuild's chunks are its own
  return { 0, {}, {} }
end

local before = call.as_of
for _, time in ipairs(redis_call('HMGET', READ_THROUGH, unpack(call.partitions))) do
  before = math.min(before, tonumber(time) or 0)
end

local names, chunks, bytes = {}, {}, 0
for _, name in ipairs(redis_call('ZRANGE', DUE, '-inf', '(' .. before, 'BYSCORE', 'LIMIT', 0, 500)) do
  if bytes >= call.bytes then
    break
  end
  names[#names + 1] = name
  chunks[#names] = redis_call('HGET', CHUNKS, name)
  bytes = bytes + #chunks[#names]
  redis_call('ZADD', DUE, before + HIDDEN_FOR, name)
end
if #names > 0 then
  redis_call('SADD', CLAIMED, unpack(names))
end
return { before, names, chunks }
