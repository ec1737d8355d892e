-- Hands out the chunks that are due. Other selectors do not see them for a while, and they come
-- due again by themselves if this one dies before it has closed them. It also shows what has
-- waited for all input up to its time, and need wait no longer.

local function first_score(key)
  return tonumber(redis_call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or call.as_of
end

local ready = math.min(call.as_of, first_score(UNSETTLED))
for _, partition in ipairs(call.partitions) do
  ready = math.min(ready, tonumber(redis_call('HGET', READ_THROUGH, partition)) or 0)
end
local before = call.closes and math.min(ready, first_score(WAITING)) or 0

local waiting, size = {}, 0
local scored = redis_call('ZRANGE', WAITING, '-inf', '(' .. ready, 'BYSCORE', 'WITHSCORES', 'LIMIT', 0, call.most_chunks + 1)
for i = 1, #scored, 2 do
  if size >= 4 * call.most_bytes or #waiting == call.most_chunks then
    ready = scored[i + 1] + 1 -- later rewards must not go before those that are left out
    break
  end
  waiting[#waiting + 1] = { scored[i], redis_call('HGET', CHUNKS, scored[i]) }
  size = size + #waiting[#waiting][2]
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
return reply(before, names, chunks, ready, waiting)
