-- Frees the places of arms, with the journal entry that clears their counters. If any of them has
-- changed its state meanwhile, it frees none.

for _, pair in ipairs(call.arms) do
  if redis_call('HGET', STATES, pair[1]) ~= pair[2] then
    return 0
  end
end
if has_old_output() then
  return 0
end
for _, pair in ipairs(call.arms) do
  local arm, name = pair[1], redis_call('LINDEX', ARMS, pair[1] - 1)
  if pair[2]:match('removed') then
    redis_call('HSET', NUMBERS, name, 0)
  else
    redis_call('HDEL', NUMBERS, name)
  end
  redis_call('LSET', ARMS, arm - 1, '')
  redis_call('RPUSH', FREE, arm)
  redis_call('ZREM', SEEN, arm)
  set_state(arm, 'free')
end
redis_call('RPUSH', JOURNAL, ARGV[2])
redis_call('HINCRBY', STATE, 'journal', 1)
return 1
