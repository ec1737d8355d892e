-- What every write to the open decisions shares. Lua does not roll back, so all that can refuse a
-- call happens in `begin`, before the first write.

local KEY_BYTES = 16
local sub = string.sub

local function split_keys(blob)
  local keys = {}
  for i = 1, #blob / KEY_BYTES do
    keys[i] = sub(blob, (i - 1) * KEY_BYTES + 1, i * KEY_BYTES)
  end
  return keys
end

local function array_of(packed)
  return struct.pack('>BI4', 0xdd, #packed) .. table.concat(packed)
end

-- The state, or else the reply to a call that must not be applied.
local function begin()
  local names = { call.writer }
  for i, fence in ipairs(call.fences) do
    names[i + 1] = fence[1]
  end
  local state, stored = read_state(names)
  local refusal, sequence = mismatch(state), tonumber(stored[1]) or 0
  if refusal then
    return nil, refusal
  elseif sequence == call.sequence then -- applied already, and the reply was lost
    return nil, reply(state, redis_call('HGET', OUTBOX, call.entry .. '+result') or '')
  elseif sequence ~= call.sequence - 1 then
    return nil, { 'went_back' }
  end
  for i, fence in ipairs(call.fences) do
    if (stored[i + 1] or '') ~= fence[2] then
      return nil, { 'stale' }
    end
  end
  return state
end

local chunk_count = 0

-- A chunk lists ids to look at once `due` has passed.
local function add_chunk(due, chunk)
  chunk_count = chunk_count + 1
  local name = call.chunk .. chunk_count
  redis_call('HSET', CHUNKS, name, chunk)
  redis_call('ZADD', DUE, due, name)
end

-- An array of two, whose first is no bytes: cmsgpack would write those as text.
local CHUNK_OF_REMINDERS = '\146\196\0'
local reminders = {}

local function rounded_up(due)
  return math.ceil(due / call.due_step) * call.due_step
end

local function remind(due, experiment, id)
  due = rounded_up(due)
  local chunk = reminders[due] or { {}, {} }
  reminders[due] = chunk
  chunk[1][#chunk[1] + 1], chunk[2][#chunk[2] + 1] = experiment, id
end

-- `output` is the outbox entry's parts by name, or nil when the call has nothing to publish.
local function finish(state, fields, output)
  for due, chunk in pairs(reminders) do
    add_chunk(due, CHUNK_OF_REMINDERS .. pack(chunk))
  end
  if output then
    local parts = {}
    for part, value in pairs(output) do
      parts[#parts + 1], parts[#parts + 2] = call.entry .. '+' .. part, value
    end
    redis_call('HSET', OUTBOX, unpack(parts))
  end
  in_pieces('HDEL', OUTBOX, call.delivered)
  fields[#fields + 1], fields[#fields + 2] = call.writer, call.sequence
  for _, fence in ipairs(call.fences) do
    if fence[3] ~= fence[2] then
      fields[#fields + 1], fields[#fields + 2] = fence[1], fence[3]
    end
  end
  local entry = save_totals(state, fields)
  return reply(state, output and output.result or '', entry)
end
