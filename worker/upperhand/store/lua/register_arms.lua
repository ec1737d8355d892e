-- Numbers the arms that are new, up to a limit, and brings back those that were retired unseen.
-- A name whose number is 0 was removed, and stays out. When a ledger is copied `in_order`, each
-- arm keeps its place, and an empty name is a free place.

local count = redis_call('LLEN', ARMS)
local before, room = count, call.limit - count + redis_call('LLEN', FREE)
for _, name in ipairs(call.names) do
  local known = redis_call('HGET', NUMBERS, name)
  if known then
    if (redis_call('HGET', STATES, known) or ''):match('^retired') then
      set_state(known, '')
    end
  elseif name == '' then
    count = redis_call('RPUSH', ARMS, name)
    redis_call('RPUSH', FREE, count)
    set_state(count, 'free')
  elseif room > 0 or call.in_order then
    local arm = not call.in_order and redis_call('LPOP', FREE)
    if arm then
      redis_call('LSET', ARMS, arm - 1, name)
      set_state(arm, '')
    else
      count = redis_call('RPUSH', ARMS, name)
    end
    redis_call('HSET', NUMBERS, name, arm or count)
    room = room - 1
  end
end
if count > before then
  revise(call.experiment, 'arms')
end
return 1
