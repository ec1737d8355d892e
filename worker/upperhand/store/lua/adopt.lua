-- Hands out the outbox's oldest entries that nobody has delivered, and starts their wait anew.

local entries, bytes, time = {}, 0, now()
for _, name in ipairs(redis_call('ZRANGE', UNDELIVERED, '-inf', time - call.age, 'BYSCORE', 'LIMIT', 0, call.most_entries)) do
  if bytes < call.most_bytes then
    local parts = redis_call('HMGET', OUTBOX, name, name .. '+found', name .. '+refused')
    entries[#entries + 1], bytes = { name, unpack(parts) }, bytes + #parts[1]
    redis_call('ZADD', UNDELIVERED, time, name)
  end
end
return reply(entries)
