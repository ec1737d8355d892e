-- Adds changes to the journal from outside a batch, once for each token if it has one.

local is_new = call.token and redis_call('HSETNX', STATE, call.token, 1) or 1
if is_new == 1 then
  record_changes()
end
return reply(is_new)
