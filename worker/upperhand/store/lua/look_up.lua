-- Reads the index's last entries between each pair of bounds.

local found = {}
for i = 2, #ARGV, 2 do
  found[i / 2] = redis_call('ZRANGE', INDEX, ARGV[i], ARGV[i + 1], 'BYLEX', 'REV', 'LIMIT', 0, call.most)
end
return reply(found)
