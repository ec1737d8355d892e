-- If no closing is due or under way: the time before which all has closed, how long a request of
-- the last window may have waited to be read, and the outbox's fields. Notes the reading's lag.

local state = read_state({})
local refusal = mismatch(state)
if refusal then
  return refusal
end

local before = call.as_of
for _, time in ipairs(redis_call('HMGET', READ_THROUGH, unpack(call.partitions))) do
  before = math.min(before, tonumber(time) or 0)
end
before = math.max(before, state.closed)
if redis_call('ZCOUNT', DUE, '-inf', '(' .. before) + redis_call('SCARD', CLAIMED) > 0 then
  return reply(state, '')
end

-- A request read between two notes came after the first one's `before`. A note is {when, before}.
local notes = unpack_one(redis_call('HGET', STATE, 'progress') or pack({ { 0, 0 } }))
if math.abs(call.now - notes[#notes][1]) < call.every then -- another selector has just done this
  return reply(state, '')
end
notes[#notes + 1] = { call.now, before }
while notes[3] and notes[2][1] < before - call.longest do
  table.remove(notes, 1)
end
local lead = 0
for i = 2, #notes do
  lead = math.max(lead, notes[i][1] - notes[i - 1][2])
end
if #notes > 100 then -- joining two spans can only overstate the lead
  for i = 100, 2, -2 do
    table.remove(notes, i)
  end
end
redis_call('HSET', STATE, 'progress', pack(notes))
return reply(state, pack({ before, lead, redis_call('HKEYS', OUTBOX) }))
