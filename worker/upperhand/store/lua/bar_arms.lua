-- Bars the names of removed arms that have no place, and lifts the bar from others.

for _, name in ipairs(call.barred) do
  redis_call('HSETNX', NUMBERS, name, 0)
end
for _, name in ipairs(call.allowed) do
  if redis_call('HGET', NUMBERS, name) == '0' then
    redis_call('HDEL', NUMBERS, name)
  end
end
return 1
