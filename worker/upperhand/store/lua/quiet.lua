-- If all that was due before `closed` has closed, it returns that and the recent leads.

if redis_call('ZCOUNT', DUE, '-inf', '(' .. closed) + redis_call('SCARD', CLAIMED) > 0 then
  return reply()
end
redis_call('ZREMRANGEBYSCORE', LEADS, '-inf', '(' .. closed)
return reply(closed, redis_call('ZRANGE', LEADS, 0, -1))
