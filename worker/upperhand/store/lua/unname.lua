-- Takes its name from each archived experiment. Its number stays good for what is under way.

for _, pair in ipairs(call.experiments) do
  local name, number = unpack(pair)
  if tonumber(redis_call('HGET', EXPERIMENT_NUMBERS, name)) == number then
    local entry = redis_call('HGET', EXPERIMENTS, number):gsub(' 0 ', ' ' .. call.now .. ' ', 1)
    redis_call('HDEL', EXPERIMENT_NUMBERS, name)
    redis_call('HSET', EXPERIMENTS, number, entry)
    revise(number)
  end
end
return 1
