-- Stores snapshots that cover the journal up to `call.through`, and drops its older entries.

local is_latest = (tonumber(redis_call('HGET', STATE, 'compacted')) or 0) <= call.through
if is_latest then
  for i = 3, #ARGV, 2 do
    redis_call('HSET', SNAPSHOTS, ARGV[i], ARGV[i + 1])
  end
  local count = redis_call('HLEN', SNAPSHOTS)
  redis_call('HSET', STATE, 'compacted', call.through, 'tallies', ARGV[2], 'snapshots', count)
  redis_call('LTRIM', JOURNAL, call.through - journal - call.kept, -1)
end
return reply()
