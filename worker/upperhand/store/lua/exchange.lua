-- Sets each user's value if it is as expected, and returns the others. Zeros stand for no value.

local width, none = call.width, string.rep('\0', call.width)
local keys, values = read_fields(USERS, ARGV[2], call.key_width)
local writes, gone, places, found = {}, {}, {}, {}
for i = 1, #keys do
  local value, first = values[i] == '' and none or values[i], (i - 1) * width + 1
  if value ~= sub(ARGV[3], first, i * width) then
    places[#places + 1], found[#found + 1] = i - 1, value
  else
    local new = sub(ARGV[4], first, i * width)
    if new == none then
      gone[#gone + 1] = keys[i]
    elseif new ~= value then
      writes[#writes + 1], writes[#writes + 2] = keys[i], new
    end
  end
end
in_pieces('HSET', USERS, writes)
in_pieces('HDEL', USERS, gone)
if #writes > 0 then
  -- An entry that changes nothing, by which the caller's next call would notice this one's loss.
  redis_call('RPUSH', JOURNAL, cmsgpack.pack({ users = #writes / 2 }))
  journal = redis_call('HINCRBY', STATE, 'journal', 1)
end
return reply(cmsgpack.pack(places), table.concat(found))
