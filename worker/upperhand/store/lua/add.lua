-- Adds changes to the journal from outside a batch, once for each token.

local is_new = redis_call('HSETNX', STATE, call.token, 1)
if is_new == 1 then
  record_changes()
end
return reply(is_new)
