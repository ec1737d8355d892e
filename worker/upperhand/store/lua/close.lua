-- Closes, of the decisions under these ids, those that were due before `call.before`.
-- The first `call.openings` ids are from the chunks that opened their selections. A selection
-- closes only through that chunk, which holds its user. The other ids are reminders.

local state, refusal = begin()
if not state then
  return refusal
end

local IDS, KEYS_BLOB, EXPERIMENTS = 2, 3, 4
local before, openings, byte, read_head = call.before, call.openings, string.byte, cmsgpack.unpack_limit
local keys, experiments = split_keys(ARGV[KEYS_BLOB]), unpack_one(ARGV[EXPERIMENTS])
local gone, gone_count, writes, ids = {}, 0, {}, nil
-- The pulls, as places among the ids and kinds of outcome; and each kind's experiment and record.
local places, kinds, count, kind_experiments, outcomes = {}, {}, 0, {}, {}
local closed, pulled, known = {}, {}, {}
for experiment in pairs(call.scales) do
  closed[experiment], pulled[experiment], known[experiment] = 0, 0, {}
end

local function new_kind(experiment, packed)
  kind_experiments[#outcomes + 1], outcomes[#outcomes + 1] = experiment, packed
  return #outcomes - 1
end

-- The record as its outcome should read, with a verdict in place of its events.
local function outcome_of(record, decision)
  local outcome = decision.selected > 0 and { unpack(record) } or blank_record(record[WINDOW])
  if decision.arm ~= decision.selected then
    outcome[POLICY], outcome[MODEL], outcome[AFFINITY] = '', 0, 1
  end
  outcome[ARM], outcome[OPENED] = decision.arm, decision.due - record[WINDOW]
  outcome[PROPENSITY] = decision.propensity
  outcome[EVENTS] = { decision.reward, decision.selected, decision.user }
  return pack(outcome)
end

local function keep(i, record, remaining, waiting)
  local has_selection = remaining[1] and remaining[1].selected > 0
  local left = has_selection and record or blank_record(record[WINDOW])
  left[EVENTS] = { unpack(waiting) }
  for _, decision in ipairs(remaining) do
    for _, event in ipairs(decision.events) do
      table.insert(left[EVENTS], event)
    end
  end
  table.sort(left[EVENTS], earlier)
  writes[#writes + 1], writes[#writes + 2] = keys[i], pack(left)
  local due = next_reminder(left, remaining, waiting)
  if due then
    ids = ids or select(3, read_head(ARGV[IDS], 2, 1))
    remind(due, experiments[i], ids[i])
  end
end

local function close_joined(i, record)
  local experiment, remaining, waiting = experiments[i], {}, {}
  local decisions, strays = join(record, call.scales[experiment])
  for _, decision in ipairs(decisions) do
    if decision.due >= before or (decision.selected > 0 and i > openings) then
      remaining[#remaining + 1] = decision
    else
      closed[experiment] = closed[experiment] + 1
      if decision.pulled then
        count, pulled[experiment] = count + 1, pulled[experiment] + 1
        places[count], kinds[count] = i - 1, new_kind(experiment, outcome_of(record, decision))
      end
    end
  end
  for _, event in ipairs(strays) do
    -- By its reminder's time, so that the tally at a checkpoint depends on nothing else.
    if rounded_up(event[TIME] + record[WINDOW]) < before then
      add(experiment * ARMS, UNMATCHED, 1)
    else
      waiting[#waiting + 1] = event
    end
  end
  if #remaining + #waiting > 0 then
    keep(i, record, remaining, waiting)
  else
    gone_count, gone[gone_count + 1] = gone_count + 1, keys[i]
  end
end

local NOT_DUE, NEVER_SHOWN = -2, -1

-- The kind of outcome of a record with no events to join, worked out once for all that share it.
local function kind_of(packed, experiment)
  local _, stage, _, opened, window = read_head(packed, 4, 1)
  local kind = opened + window >= before and NOT_DUE or stage == SELECTED and NEVER_SHOWN
  known[experiment][packed] = kind or new_kind(experiment, packed)
  return known[experiment][packed]
end

local stored = get_many(OPEN, keys)
for i = 1, #keys do
  local packed, experiment = stored[i], experiments[i]
  local kind = packed and known[experiment][packed]
  if packed and not kind then
    local stage = byte(packed, 2)
    if stage == JOINED then
      close_joined(i, unpack_one(packed))
    elseif i <= openings then
      packed = stage == CONFIRMED and unconfirmed(packed) or packed
      kind = known[experiment][packed] or kind_of(packed, experiment)
    end
  end
  if kind and kind ~= NOT_DUE and i <= openings then
    gone_count, closed[experiment] = gone_count + 1, closed[experiment] + 1
    gone[gone_count] = keys[i]
    if kind ~= NEVER_SHOWN then
      count, pulled[experiment] = count + 1, pulled[experiment] + 1
      places[count], kinds[count] = i - 1, kind
    end
  end
end

for experiment, decisions in pairs(closed) do
  add(experiment * ARMS, OPEN_DECISIONS, -decisions)
  add(experiment * ARMS, OUTCOMES, pulled[experiment])
end
in_pieces('HDEL', OPEN, gone)
in_pieces('HSET', OPEN, writes)
in_pieces('HDEL', CHUNKS, call.chunks)
in_pieces('ZREM', DUE, call.chunks)
in_pieces('SREM', CLAIMED, call.chunks)

local result = '\148' .. pack(places, kinds, kind_experiments) .. array_of(outcomes)
local fields = { 'closed', math.max(state.closed, before) }
return finish(state, fields, count > 0 and { ids = ARGV[IDS], result = result } or nil)
