-- Adds to counters from outside a batch, once for each token.

local state, done = read_state({ call.token })
local refusal = mismatch(state)
if refusal then
  return refusal
end
if done[1] then
  return reply(state, '')
end
for _, addition in ipairs(call.additions) do
  add(unpack(addition))
end
return reply(state, 'added', save_totals(state, { call.token, 1 }))
