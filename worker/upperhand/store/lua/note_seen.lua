-- Notes that messages have named these arms, or the experiment, unless a later time is noted.

for _, member in ipairs(call.members) do
  redis_call('ZADD', SEEN, call.unless_known and 'NX' or 'GT', call.now, member)
end
return 1
