-- One batch: opens decisions for the requests, joins the feedback, and moves the fences.

local state, refusal = begin()
if not state then
  return refusal
end

local DRAFT, KEYS_BLOB, RECORDS, REQUESTS, FEEDBACK, DETAILS, TEXTS, FIRST_CHUNK = 2, 3, 4, 5, 6, 7, 8, 9
local byte, floor, read_head = string.byte, math.floor, cmsgpack.unpack_limit
local scales = call.scales
local room = call.max_open - redis_call('HLEN', OPEN)

-- Each id of the batch has one place in these.
local keys = split_keys(ARGV[KEYS_BLOB])
local records, changed, joining = get_many(OPEN, keys), {}, {}

-- Takes a record out of the counters until its new events are in.
local function reopen(place, experiment)
  local packed, scale = records[place], scales[experiment]
  local entry = { experiment = experiment, record = false, due = false, id = false }
  if packed then
    entry.record = with_events(packed)
    local decisions, strays = join(entry.record, scale)
    credit(experiment, entry.record, decisions, -1)
    entry.due = next_reminder(entry.record, decisions, strays)
  else
    entry.record, room = blank_record(scale[3]), room - 1
  end
  joining[place] = entry
  return entry
end

local function credit_bare_pulls(slot, pulls, affinity)
  credit_pull(slot, pulls, true, pulls * affinity, scales[floor(slot / ARMS)][1] ~= 'rating' and 0)
end

local repeats, originals, paused, overloaded = {}, {}, {}, {}

local function answer_repeat(index, place, drafted, experiment)
  local record = unpack_one(records[place])
  local _, _, _, now, _, lead = read_head(drafted, 5, 1)
  -- Feedback waits for the earliest request, whichever was read first.
  if now - lead < record[OPENED] - record[LEAD] and not call.restoring then
    local joined = (joining[place] or reopen(place, experiment)).record
    local request = joined[LEAD] < 0 and unpack_one(drafted)
    if request and request[ELIGIBLE] == joined[ELIGIBLE] then -- restored, and so without its lists
      joined[ONLY], joined[EXCLUDE] = request[ONLY], request[EXCLUDE]
    end
    joined[LEAD] = math.max(joined[LEAD], record[OPENED] - (now - lead))
  end
  record[EVENTS] = nil
  repeats[#repeats + 1], originals[#repeats + 1] = index - 1, pack(record)
  local arm_state = redis_call('HGET', ARM_STATES, experiment * ARMS + record[ARM])
  paused[#repeats] = arm_state and arm_state:find('paused') ~= nil
end

local function adopt_feedback(place, drafted, experiment)
  local entry, record = reopen(place, experiment), with_events(drafted)
  for _, event in ipairs(entry.record[EVENTS]) do
    table.insert(record[EVENTS], event)
  end
  entry.record = record
end

-- Requests of one kind share a record, so Lua makes no string for each but its key.
local function open_requests()
  local places, kinds, slots, ends = unpack(unpack_one(ARGV[REQUESTS]))
  local drafts, usable, opened, adopted, skipped = {}, {}, {}, {}, {}
  for kind = 1, #slots do
    drafts[kind], opened[kind] = sub(ARGV[RECORDS], ends[kind] + 1, ends[kind + 1]), 0
    usable[kind] = slots[kind] % ARMS > 0 -- or there was no arm to offer
    if call.restoring then
      local _, _, _, time, window = read_head(drafts[kind], 4, 1)
      usable[kind] = usable[kind] and time + window >= state.closed
    end
  end

  for i = 1, #places do
    local place, kind = places[i] + 1, kinds[i] + 1
    local old = records[place]
    if old and select(3, read_head(old, 2, 1)) > 0 then
      answer_repeat(i, place, drafts[kind], floor(slots[kind] / ARMS))
      skipped[#skipped + 1] = i - 1
    elseif usable[kind] and (old or room > 0) then
      if old then
        adopt_feedback(place, drafts[kind], floor(slots[kind] / ARMS))
        adopted[kind] = (adopted[kind] or 0) + 1
      else
        room, opened[kind] = room - 1, opened[kind] + 1
      end
      records[place], changed[place] = drafts[kind], true
    else
      overloaded[#overloaded + 1] = usable[kind] and i - 1 or nil
      skipped[#skipped + 1] = i - 1
    end
  end

  -- `settle` counts the adopted decisions and their pulls.
  for kind, slot in ipairs(slots) do
    if opened[kind] > 0 or adopted[kind] then
      add(slot, SELECTIONS, opened[kind] + (adopted[kind] or 0))
      add(slot - slot % ARMS, OPEN_DECISIONS, opened[kind])
      if byte(drafts[kind], 2) == PULLED then
        credit_bare_pulls(slot, opened[kind], select(7, read_head(drafts[kind], 6, 1)))
      end
    end
  end
  for i, due in ipairs(#skipped < #places and call.dues or {}) do
    local chunk = ARGV[FIRST_CHUNK + i - 1]
    add_chunk(due, #skipped > 0 and sub(chunk, 1, -2) .. pack(skipped) or chunk)
  end
end

local function add_feedback()
  local places, experiments, times, named, has_users = unpack(unpack_one(ARGV[FEEDBACK]))
  local count, orders, numbers, ends = #places, nil, nil, nil
  local heads = {}
  for experiment in pairs(scales) do
    heads[experiment] = {}
  end

  -- What the short cut needs to know of a record, worked out once for all that share it.
  local function head_of(packed, experiment)
    local _, stage, arm, opened, window, lead, affinity, has_user = read_head(packed, 7, 1)
    local head = stage <= PULLED and (has_user or not has_users)
    head = head and { opened - lead - window, opened + window, arm, stage, affinity, 0, false }
    heads[experiment][packed] = head
    return head
  end
  local FROM, TO, SELECTED_ARM, ITS_STAGE, ITS_AFFINITY, NEW_PULLS, AS_PULLED = 1, 2, 3, 4, 5, 6, 7

  for i = 1, count do
    local place, experiment, time, arm = places[i] + 1, experiments[i], times[i], named[i]
    local old, entry = records[place], joining[place]
    local head = old and not entry and arm ~= REWARD
    head = head and (heads[experiment][old] or head_of(old, experiment))
    local is_plain = head and time >= head[FROM] and time <= head[TO]
    if not orders and not (is_plain and arm == 0) then
      orders, numbers, ends = unpack(unpack_one(ARGV[DETAILS]))
    end
    -- The common case, by a short cut: an impression in time, of the arm that was selected.
    if is_plain and (arm == 0 or arm == head[SELECTED_ARM]) then
      if head[ITS_STAGE] == SELECTED then
        head[NEW_PULLS] = head[NEW_PULLS] + 1
      end
      if arm > 0 then
        records[place] = confirmed(old, time, orders[i], arm)
      else
        head[AS_PULLED] = head[AS_PULLED] or PULLED_HEAD .. sub(old, 3)
        records[place] = head[AS_PULLED]
      end
      changed[place] = true
    elseif entry or old or room > 0 then
      entry = entry or reopen(place, experiment)
      entry.id = entry.id or sub(ARGV[TEXTS], ends[i] + 1, ends[i + 1])
      local events, text = entry.record[EVENTS], ''
      if ends[count + i + 1] then
        text = sub(ARGV[TEXTS], ends[count + i] + 1, ends[count + i + 1])
      end
      events[#events + 1] = { time, orders[i], arm, text, numbers[i] }
    else
      add(experiment * ARMS, UNMATCHED, 1)
    end
  end

  for experiment, own in pairs(heads) do
    for _, head in pairs(own) do
      if head and head[NEW_PULLS] > 0 then
        credit_bare_pulls(experiment * ARMS + head[SELECTED_ARM], head[NEW_PULLS], head[ITS_AFFINITY])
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

local function settle(place, entry)
  local record = entry.record
  table.sort(record[EVENTS], earlier)
  if #record[EVENTS] > call.max_feedback then
    record[EVENTS] = trimmed(record[EVENTS], entry.experiment)
  end
  local decisions, strays = join(record, scales[entry.experiment])
  credit(entry.experiment, record, decisions, 1)
  -- Closing reminds itself of whatever is due after the reminder that the id already has.
  local due = next_reminder(record, decisions, strays)
  if entry.id and due and not (entry.due and entry.due <= due) then
    remind(due, entry.experiment, entry.id)
  end
  records[place], changed[place] = pack(record), true
end

if #ARGV[REQUESTS] > 0 then
  open_requests()
end
if #ARGV[FEEDBACK] > 0 then
  add_feedback()
end
for place, entry in pairs(joining) do
  settle(place, entry)
end
for _, addition in ipairs(call.additions) do
  add(unpack(addition))
end

local writes, count = {}, 0
for place = 1, #keys do
  if changed[place] then
    writes[count + 1], writes[count + 2], count = keys[place], records[place], count + 2
  end
end
in_pieces('HSET', OPEN, writes)
in_pieces('HSET', READ_THROUGH, call.read_through)

local result = '\148' .. pack(repeats, paused, overloaded) .. array_of(originals)
local output = { draft = ARGV[DRAFT], records = ARGV[RECORDS], result = result }
return finish(state, {}, #ARGV[DRAFT] > 0 and output or nil)
