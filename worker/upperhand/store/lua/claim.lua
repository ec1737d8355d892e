-- Hands out the chunks that are due. Other selectors do not see them for a while, and they come
-- due again by themselves if this one dies before it has closed them.

local before = math.min(call.as_of, tonumber(redis_call('ZRANGE', UNSETTLED, 0, 0, 'WITHSCORES')[2]) or call.as_of)
for _, partition in ipairs(call.partitions) do
  before = math.min(before, tonumber(redis_call('HGET', READ_THROUGH, partition)) or 0)
end
if before > closed then
  closed = before
  redis_call('HSET', STATE, 'closed', closed)
end

local names, chunks, bytes = {}, {}, 0
for _, name in ipairs(redis_call('ZRANGE', DUE, '-inf', '(' .. before, 'BYSCORE', 'LIMIT', 0, call.most_chunks)) do
  if bytes < call.most_bytes then
    names[#names + 1] = name
    chunks[#names] = redis_call('HGET', CHUNKS, name)
    bytes = bytes + #chunks[#names]
    redis_call('ZADD', DUE, before + call.hidden_for, name)
  end
end
in_pieces('SADD', CLAIMED, names)
return reply(before, names, chunks)
