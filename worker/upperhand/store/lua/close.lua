-- Replaces records by what is left of them, provided that they are still as the judge saw them.
-- Otherwise it writes nothing, and returns them as they are now.

if is_repeat then
  return reply(false)
end
local keys, records = read_fields(RECORDS, ARGV[3], call.key_bytes)
local found, rests, outcomes = table.concat(records, '\0'), ARGV[5], ARGV[6]
if found ~= ARGV[4] then
  return reply(found)
end

if #rests == 0 then
  in_pieces('HDEL', RECORDS, keys)
else
  local gone, writes = {}, {}
  for i, key in ipairs(keys) do
    if call.ends[i] == call.ends[i + 1] then
      gone[#gone + 1] = key
    else
      writes[#writes + 1], writes[#writes + 2] = key, sub(rests, call.ends[i] + 1, call.ends[i + 1])
    end
  end
  in_pieces('HDEL', RECORDS, gone)
  in_pieces('HSET', RECORDS, writes)
end
in_pieces('HDEL', CHUNKS, call.claimed)
in_pieces('ZREM', DUE, call.claimed)
in_pieces('SREM', CLAIMED, call.claimed)
record_changes(7)
for first = 7 + #call.dues, #ARGV, MOST_ARGUMENTS do
  redis_call('ZREM', INDEX, unpack(ARGV, first, math.min(first + MOST_ARGUMENTS - 1, #ARGV)))
end
if #outcomes > 0 then
  redis_call('HSET', OUTBOX, call.entry, outcomes)
  redis_call('ZADD', UNDELIVERED, now(), call.entry)
end
redis_call('HSET', STATE, call.writer, call.sequence)
return reply(false)
