-- Records what the judge made of an outbox entry, once, whoever sends it and however often.

local is_first = redis_call('ZREM', UNSETTLED, call.entry)
if is_first == 1 then
  record_changes(4)
  if call.lead > 0 then
    redis_call('ZADD', LEADS, 'GT', call.lead_until, call.lead)
  end
  if #ARGV[3] > 0 then
    redis_call('HSET', CHUNKS, call.entry, ARGV[3])
    redis_call('ZADD', WAITING, call.waiting_since, call.entry)
  end
end
return reply(is_first)
