-- Closes, of the decisions under these ids, those that were due before `call.before`.

local state, refusal = begin()
if not state then
  return refusal
end

local IDS, KEYS_BLOB, EXPERIMENTS = 2, 3, 4
local before, read_head = call.before, cmsgpack.unpack_limit
local keys, experiments = split_keys(ARGV[KEYS_BLOB]), unpack_one(ARGV[EXPERIMENTS])
local indexes, outcomes, count = {}, {}, 0
local gone, writes, ids = {}, {}, nil
local closed, pulled = {}, {}

-- The record as its outcome should read, with the reward and the selected arm in place of events.
local function outcome_of(record, decision)
  local outcome = decision.selected > 0 and { unpack(record) } or blank_record(record[WINDOW])
  if decision.arm ~= decision.selected then
    outcome[POLICY], outcome[MODEL], outcome[AFFINITY] = '', 0, 1
  end
  outcome[ARM], outcome[OPENED] = decision.arm, decision.due - record[WINDOW]
  outcome[USER], outcome[PROPENSITY] = decision.user, decision.propensity
  outcome[EVENTS] = { decision.reward, decision.selected }
  return pack(outcome)
end

local function close_joined(i, record)
  local experiment, window = experiments[i], record[WINDOW]
  local decisions, strays = join(record, call.scales[experiment])
  local remaining, waiting = {}, {}
  for _, decision in ipairs(decisions) do
    if decision.due < before then
      closed[experiment] = (closed[experiment] or 0) + 1
      if decision.pulled then
        count, pulled[experiment] = count + 1, (pulled[experiment] or 0) + 1
        indexes[count], outcomes[count] = i - 1, outcome_of(record, decision)
      end
    else
      remaining[#remaining + 1] = decision
    end
  end
  for _, event in ipairs(strays) do
    if event[TIME] + window < before then
      add(experiment * ARMS, UNMATCHED, 1)
    else
      waiting[#waiting + 1] = event
    end
  end
  if #remaining + #waiting == 0 then
    gone[#gone + 1] = keys[i]
    return
  end

  local left = blank_record(window)
  for _, decision in ipairs(remaining) do
    if decision.selected > 0 then
      left = { unpack(record) }
    end
  end
  left[EVENTS] = { unpack(waiting) }
  for _, decision in ipairs(remaining) do
    for _, event in ipairs(decision.events) do
      table.insert(left[EVENTS], event)
    end
  end
  table.sort(left[EVENTS], earlier)
  writes[#writes + 1], writes[#writes + 2] = keys[i], pack(left)
  ids = ids or unpack_one(ARGV[IDS])[2]
  remind(next_due(left, remaining, waiting), experiment, ids[i])
end

local stored = get_many(OPEN, keys)
for i = 1, #keys do
  local packed = stored[i]
  if packed then
    local _, stage, _, opened, window = read_head(packed, 4, 1)
    if stage == JOINED then
      close_joined(i, unpack_one(packed))
    elseif opened + window < before then
      local experiment = experiments[i]
      gone[#gone + 1], closed[experiment] = keys[i], (closed[experiment] or 0) + 1
      if stage == PULLED then
        count, pulled[experiment] = count + 1, (pulled[experiment] or 0) + 1
        indexes[count], outcomes[count] = i - 1, packed
      end
    end
  end
end

for experiment, decisions in pairs(closed) do
  add(experiment * ARMS, OPEN_DECISIONS, -decisions)
  add(experiment * ARMS, OUTCOMES, pulled[experiment] or 0)
end
in_pieces('HDEL', OPEN, gone)
in_pieces('HSET', OPEN, writes)
in_pieces('HDEL', CHUNKS, call.chunks)
in_pieces('ZREM', DUE, call.chunks)
in_pieces('SREM', CLAIMED, call.chunks)

local result = '\146' .. pack(indexes) .. array_of(outcomes)
local fields = { 'closed', math.max(state.closed, before) }
return finish(state, fields, count > 0 and { ids = ARGV[IDS], result = result } or nil)
