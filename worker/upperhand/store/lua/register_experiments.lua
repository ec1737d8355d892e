-- Numbers the experiments that are new. An entry is the journal's position now, when the experiment
-- was archived or else 0, and the caller's description.

local position = redis_call('HGET', STATE, 'journal') or 0
for _, pair in ipairs(call.experiments) do
  if redis_call('HEXISTS', EXPERIMENT_NUMBERS, pair[1]) == 0 then
    local number = redis_call('LPOP', FREE_EXPERIMENTS) or redis_call('HLEN', EXPERIMENTS) + 1
    redis_call('HSET', EXPERIMENT_NUMBERS, pair[1], number)
    redis_call('HSET', EXPERIMENTS, number, position .. ' 0 ' .. pair[2])
    revise(number)
  end
end
return 1
