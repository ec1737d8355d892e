-- Deletes all that is left of an experiment that has lost its name, and frees its number.

if has_old_output() then
  return 0
end
local number = call.experiment
for _, arm in ipairs(redis_call('HKEYS', STATES)) do
  redis_call('ZREM', REVISIONS, number .. ' ' .. arm)
end
redis_call('ZREM', REVISIONS, number .. ' arms')
redis_call('UNLINK', ARMS, NUMBERS, FREE, STATES, SEEN)
redis_call('HDEL', EXPERIMENTS, number)
-- Readers count the snapshots to see that none is lost, so this one is emptied and not deleted.
if redis_call('HEXISTS', SNAPSHOTS, number) == 1 then
  redis_call('HSET', SNAPSHOTS, number, '')
end
-- No two holders of a number start at the same position, which is what tells them apart.
redis_call('RPUSH', JOURNAL, ARGV[2])
redis_call('HINCRBY', STATE, 'journal', 1)
redis_call('RPUSH', FREE_EXPERIMENTS, number)
revise(number)
return 1
