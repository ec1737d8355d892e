-- One batch: opens decisions for the requests, joins the feedback, and moves the fences.

local state, refusal = begin()
if not state then
  return refusal
end

local DRAFT, REQUEST_KEYS, RECORDS, REQUESTS, FEEDBACK_KEYS, FEEDBACK, DETAILS, FIRST_CHUNK =
  2, 3, 4, 5, 6, 7, 8, 9
local byte, floor, read_head = string.byte, math.floor, cmsgpack.unpack_limit
local scales = call.scales
local room = call.max_open - redis_call('HLEN', OPEN)

local writes, written, count = {}, {}, 0
local joining, joining_keys = {}, {}
local pulls, exposures = {}, {}

-- Takes a record out of the counters until its new events are in.
local function reopen(key, packed, experiment)
  local record = packed and with_events(packed) or blank_record(scales[experiment][3])
  local decisions, strays = join(record, scales[experiment])
  if packed then
    credit(experiment, record, decisions, -1)
  end
  local entry = { record = record, experiment = experiment, due = next_due(record, decisions, strays) }
  joining[key], joining_keys[#joining_keys + 1] = entry, key
  return entry
end

local function write(key, packed)
  local at = written[key]
  if not at then
    count = count + 2
    at, written[key], writes[count - 1] = count, count, key
  end
  writes[at] = packed
end

local repeats, repeated_records, paused, overloaded = {}, {}, {}, {}

local function answer_repeat(index, key, packed, drafted, experiment)
  local record = unpack_one(packed)
  local _, _, _, now, _, lead = read_head(drafted, 5, 1)
  -- Feedback waits for the earliest request, whichever was read first.
  if now - lead < record[OPENED] - record[LEAD] and not call.restoring then
    local joined = (joining[key] or reopen(key, packed, experiment)).record
    local request = joined[LEAD] < 0 and unpack_one(drafted)
    if request and request[ELIGIBLE] == joined[ELIGIBLE] then -- restored, and so without its lists
      joined[ONLY], joined[EXCLUDE] = request[ONLY], request[EXCLUDE]
    end
    joined[LEAD] = math.max(joined[LEAD], record[OPENED] - (now - lead))
  end
  record[EVENTS] = nil
  repeats[#repeats + 1], repeated_records[#repeats + 1] = index - 1, pack(record)
  local arm_state = redis_call('HGET', ARM_STATES, experiment * ARMS + record[ARM])
  paused[#repeats] = arm_state and arm_state:find('paused') ~= nil
end

local function open_requests()
  local keys, blob = split_keys(ARGV[REQUEST_KEYS]), ARGV[RECORDS]
  local slots, lengths = unpack(unpack_one(ARGV[REQUESTS]))
  local stored, selections, last = get_many(OPEN, keys), {}, 5
  for i = 1, #keys do
    local key, slot, first = keys[i], slots[i], last + 1
    local old = stored[i]
    last = last + lengths[i]
    if written[key] then
      old = writes[written[key]]
    end
    if old and select(3, read_head(old, 2, 1)) > 0 then
      answer_repeat(i, key, old, sub(blob, first, last), floor(slot / ARMS))
    elseif slot % ARMS == 0 then -- there was no arm to offer
    elseif room <= 0 and not old then
      overloaded[#overloaded + 1] = i - 1
    else
      local packed = sub(blob, first, last)
      local over = false
      if call.restoring then
        local _, _, _, opened, window = read_head(packed, 4, 1)
        over = opened + window < state.closed
      end
      if not over then
        selections[slot] = (selections[slot] or 0) + 1
        if old then -- its feedback was read first
          local entry, record = reopen(key, old, floor(slot / ARMS)), with_events(packed)
          for _, event in ipairs(entry.record[EVENTS]) do
            table.insert(record[EVENTS], event)
          end
          entry.record = record
          add(slot - slot % ARMS, OPEN_DECISIONS, -1) -- `settle` will count it
        else
          room = room - 1
          if byte(packed, 2) == PULLED then
            pulls[slot] = (pulls[slot] or 0) + 1
            exposures[slot] = (exposures[slot] or 0) + select(7, read_head(packed, 6, 1))
          end
        end
        write(key, packed)
      end
    end
  end
  for slot, opened in pairs(selections) do
    add(slot, SELECTIONS, opened)
    add(slot - slot % ARMS, OPEN_DECISIONS, opened)
  end
  if next(selections) then
    for i, due in ipairs(call.dues) do
      add_chunk(due, ARGV[FIRST_CHUNK + i - 1])
    end
  end
end

local function add_feedback()
  local keys = split_keys(ARGV[FEEDBACK_KEYS])
  local experiments, times, named, has_users = unpack(unpack_one(ARGV[FEEDBACK]))
  local stored, details = get_many(OPEN, keys), nil
  for i = 1, #keys do
    local key, time, old, done = keys[i], times[i], stored[i], false
    local at, entry = written[key], joining[key]
    if at then
      old = writes[at]
    end
    -- The common case, by a short cut: an impression in time that adds only that it happened.
    if named[i] == 0 and old and not entry then
      local _, stage, arm, opened, window, lead, affinity, user =
        read_head(old, has_users and 7 or 6, 1)
      done = stage ~= JOINED and user ~= '' and time <= opened + window and time >= opened - lead - window
      if done and stage == SELECTED then
        local slot = experiments[i] * ARMS + arm
        pulls[slot], exposures[slot] = (pulls[slot] or 0) + 1, (exposures[slot] or 0) + affinity
        write(key, PULLED_HEAD .. sub(old, 3))
      end
    end
    if not done then
      if not (entry or old) and room <= 0 then
        add(experiments[i] * ARMS, UNMATCHED, 1)
      else
        room = (entry or old) and room or room - 1
        entry = entry or reopen(key, old, experiments[i])
        details = details or unpack_one(ARGV[DETAILS])
        entry.id = details[1][i]
        local events = entry.record[EVENTS]
        events[#events + 1] = { time, details[2][i], named[i], details[3][i], details[4][i] }
      end
    end
  end
end

-- A flood of feedback for one id must not grow its record without end. Of each kind the earliest
-- are kept, and of rewards also the latest, as a rating needs.
local function trimmed(events, experiment)
  local kept, left, latest = {}, { [true] = call.max_feedback, [false] = call.max_feedback }, nil
  for _, event in ipairs(events) do
    local is_reward = event[NAMED] == REWARD
    if left[is_reward] > 0 then
      kept[#kept + 1], left[is_reward] = event, left[is_reward] - 1
    elseif is_reward then
      latest = event
    end
  end
  kept[#kept + 1] = latest
  table.sort(kept, earlier)
  add(experiment * ARMS, UNMATCHED, #events - #kept)
  return kept
end

local function settle(key, entry)
  local record = entry.record
  table.sort(record[EVENTS], earlier)
  if #record[EVENTS] > call.max_feedback then
    record[EVENTS] = trimmed(record[EVENTS], entry.experiment)
  end
  local decisions, strays = join(record, scales[entry.experiment])
  credit(entry.experiment, record, decisions, 1)
  -- Closing reminds itself of whatever is due after the reminder that the id already has.
  local due = next_due(record, decisions, strays)
  if entry.id and not (entry.due and entry.due <= due) then
    remind(due, entry.experiment, entry.id)
  end
  write(key, pack(record))
end

if #ARGV[REQUEST_KEYS] > 0 then
  open_requests()
end
if #ARGV[FEEDBACK_KEYS] > 0 then
  add_feedback()
end
for _, key in ipairs(joining_keys) do
  settle(key, joining[key])
end
for slot, pulled in pairs(pulls) do
  credit_pull(slot, pulled, true, exposures[slot], scales[floor(slot / ARMS)][1] ~= 'rating' and 0)
end
for _, addition in ipairs(call.additions) do
  add(unpack(addition))
end
in_pieces('HSET', OPEN, writes)
in_pieces('HSET', READ_THROUGH, call.read_through)

local result = '\148' .. pack(repeats, paused, overloaded) .. array_of(repeated_records)
local output = { draft = ARGV[DRAFT], records = ARGV[RECORDS], result = result }
return finish(state, {}, #ARGV[DRAFT] > 0 and output or nil)
