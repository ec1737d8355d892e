-- Adds to the arms' counters. A slot is an experiment's number and an arm's, in one integer.

local ARMS = 131072
local SELECTIONS, SHOWN, PULLS, OBSERVED, EXPOSURE, REWARD_SUM, REWARD_SQUARES = 1, 2, 3, 4, 5, 6, 7
-- Arm 0 holds the experiment's own tallies.
local OPEN_DECISIONS, OUTCOMES, UNMATCHED = 1, 2, 3
local ROW = '<ddddddddddd'
local JOURNAL_BYTES, SMALLEST_ENTRY = 8388608, 2048
local STACK = 4000 -- Lua passes at most 8,000 arguments to a function

local changes, changed_slots = {}, {}

local function change_of(slot)
  local change = changes[slot]
  if not change then
    change = { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }
    changes[slot], changed_slots[#changed_slots + 1] = change, slot
  end
  return change
end

local function add(slot, counter, amount)
  local change = change_of(slot)
  change[counter] = change[counter] + amount
end

local function in_pieces(command, key, arguments)
  local count = #arguments
  for first = 1, count, STACK do
    redis_call(command, key, unpack(arguments, first, math.min(first + STACK - 1, count)))
  end
end

local function get_many(key, fields)
  local count = #fields
  if count <= STACK then
    return count > 0 and redis_call('HMGET', key, unpack(fields)) or {}
  end
  local values = {}
  for first = 1, count, STACK do
    local piece = redis_call('HMGET', key, unpack(fields, first, math.min(first + STACK - 1, count)))
    for i = 1, #piece do
      values[first + i - 1] = piece[i]
    end
  end
  return values
end

-- Writes the changed rows, and `fields` of the state. Returns the journal's new entry.
local function save_totals(state, fields)
  local names, writes, rows, entry = {}, {}, {}, nil
  for i, slot in ipairs(changed_slots) do
    names[i] = struct.pack('<I4', slot)
  end
  local stored = get_many(TOTALS, names)
  for i, slot in ipairs(changed_slots) do
    local d = changes[slot]
    if stored[i] then
      local _, a, b, c, e, f, g, h, j, k, l = struct.unpack(ROW, stored[i])
      rows[i] = struct.pack(
        ROW, slot, a + d[1], b + d[2], c + d[3], e + d[4], f + d[5], g + d[6], h + d[7],
        j + d[8], k + d[9], l + d[10]
      )
    else
      rows[i] = struct.pack(ROW, slot, unpack(d))
    end
    writes[2 * i - 1], writes[2 * i] = names[i], rows[i]
  end
  if #rows > 0 then
    in_pieces('HSET', TOTALS, writes)
    entry = table.concat(rows)
    redis_call('RPUSH', JOURNAL, entry)
    local bytes = state.journal_bytes + math.max(#entry, SMALLEST_ENTRY)
    while bytes > JOURNAL_BYTES do
      local oldest = redis_call('LPOP', JOURNAL)
      bytes = oldest and bytes - math.max(#oldest, SMALLEST_ENTRY) or 0
    end
    state.journal = state.journal + 1
    for _, field in ipairs({ 'journal', state.journal, 'journal_bytes', bytes }) do
      fields[#fields + 1] = field
    end
  end
  in_pieces('HSET', STATE, fields)
  return entry
end
