-- Records what the judge made of an outbox entry, once, whoever sends it and however often.

if redis_call('ZREM', UNSETTLED, call.entry) == 1 then
  record_changes(3)
  if call.lead > 0 then
    redis_call('ZADD', LEADS, 'GT', call.lead_until, call.lead)
  end
end
return reply()
