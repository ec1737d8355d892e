-- Changes the state of each arm that still has the state that the caller saw.

for _, change in ipairs(call.changes) do
  local arm, old, new = unpack(change)
  if (redis_call('HGET', STATES, arm) or '') == old then
    set_state(arm, new)
  end
end
return 1
