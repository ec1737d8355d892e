-- Appends a batch's events to their records and moves the fences. What the records held before
-- goes into the outbox with the batch, so that anyone can judge it if the caller dies.

local entry, batch, events = call.entry, ARGV[2], ARGV[4]
if is_repeat then
  return reply(unpack(redis_call('HMGET', OUTBOX, entry .. '+found', entry .. '+refused')))
end
if call.due_from and call.due_from < closed then
  return { 'stale' }
end
for _, name in ipairs(call.takes) do
  if not redis_call('ZSCORE', WAITING, name) then
    return { 'stale' }
  end
end
local moves = { call.writer, call.sequence }
for _, fence in ipairs(call.fences) do
  if (redis_call('HGET', STATE, fence[1]) or '') ~= fence[2] then
    return { 'stale' }
  end
  moves[#moves + 1], moves[#moves + 2] = fence[1], fence[3]
end
in_pieces('HSET', STATE, moves)
in_pieces('HSET', READ_THROUGH, call.read_through)
in_pieces('ZREM', WAITING, call.takes)
in_pieces('HDEL', CHUNKS, call.takes)
if #batch == 0 then
  return reply(false, false)
end

local keys, records = read_fields(RECORDS, ARGV[3], call.key_bytes)
local ends, pools, rooms, longest = call.ends, call.pools, call.rooms, call.longest_record
local writes, count, refused, lacks, entries = {}, 0, {}, {}, {}
for i = 1, #keys do
  local record, pool = records[i], pools[i]
  local is_refused = #record > longest
  if pool and record == '' then -- a new record takes a place in its pool
    rooms[pool], is_refused = rooms[pool] - 1, rooms[pool] <= 0
  end
  if is_refused then
    refused[#refused + 1], lacks[i - 1] = i - 1, true
  else
    local new = sub(events, ends[i] + 1, ends[i + 1])
    writes[count + 1], writes[count + 2] = keys[i], record == '' and new or record .. new
    count = count + 2
  end
end
in_pieces('HSET', RECORDS, writes)
for i, record in ipairs(call.indexed) do
  if not lacks[record] then
    entries[#entries + 1], entries[#entries + 2] = '0', ARGV[4 + i]
  end
end
in_pieces('ZADD', INDEX, entries)

local found, places = table.concat(records, '\0'), cmsgpack.pack(refused)
redis_call('HSET', OUTBOX, entry, batch, entry .. '+found', found, entry .. '+refused', places)
redis_call('ZADD', UNDELIVERED, now(), entry)
redis_call('ZADD', UNSETTLED, call.earliest, entry)
return reply(found, places)
