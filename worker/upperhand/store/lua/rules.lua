-- What counts. Everything under one id is kept as a set of events, and `join` is a function of
-- that set alone, so the order in which the events were read cannot change the result.

-- A record is a MessagePack array; records.py has the same fields.
local STAGE, ARM, OPENED, WINDOW, LEAD, AFFINITY, HAS_USER = 1, 2, 3, 4, 5, 6, 7
local PROPENSITY, POLICY, MODEL, HOLDOUT, ELIGIBLE, ONLY, EXCLUDE, EVENTS = 8, 9, 10, 11, 12, 13, 14, 15
-- Most records never pass the first two stages, which have no list of events. A confirmed one has
-- a single event: an impression that named the selected arm.
local SELECTED, PULLED, CONFIRMED, JOINED = 1, 2, 3, 4
-- The array's length, and the stage.
local PULLED_HEAD, CONFIRMED_HEAD = string.char(0x9e, PULLED), string.char(0x9f, CONFIRMED)

-- An impression is { time, order, arm or 0, user, propensity or 0 }.
-- A reward is { time, order, REWARD, reward_id, value }.
local TIME, ORDER, NAMED, TEXT, NUMBER = 1, 2, 3, 4, 5
local REWARD = -1

local function earlier(a, b)
  return a[TIME] < b[TIME] or (a[TIME] == b[TIME] and a[ORDER] < b[ORDER])
end

local function blank_record(window)
  return { JOINED, 0, 0, window, 0, 1, false, 0, '', 0, false, 0, false, false, {} }
end

local function with_events(packed)
  local record = unpack_one(packed)
  if not record[EVENTS] then
    record[EVENTS] = record[STAGE] == PULLED and { { record[OPENED], -1, 0, '', 0 } } or {}
  end
  record[STAGE] = JOINED
  return record
end

-- The list of one event is written at a fixed width, so that closing can cut it off unread.
local CONFIRMATION, CONFIRMATION_BYTES = '>BBBI8BI8BI4BB', 27

local function confirmed(packed, time, order, arm)
  local events = struct.pack(CONFIRMATION, 0x91, 0x95, 0xcf, time, 0xcf, order, 0xce, arm, 0xa0, 0)
  return CONFIRMED_HEAD .. packed:sub(3) .. events
end

local function unconfirmed(packed)
  return PULLED_HEAD .. packed:sub(3, -CONFIRMATION_BYTES - 1)
end

-- Folds into a decision the events from `from` to its due time, and returns the others.
local function judge(decision, events, from, scale)
  local kind, due, others, reward, seen = scale[1], decision.due, {}, nil, nil
  local own = decision.events
  for i = 1, #events do
    local event = events[i]
    local named, text, number = event[NAMED], event[TEXT], event[NUMBER]
    if event[TIME] < from or event[TIME] > due then
      others[#others + 1] = event
    else
      if named ~= REWARD then
        if named > 0 and not decision.named then
          decision.named = true
          if named ~= decision.selected then
            decision.arm, decision.propensity = named, number
          end
        end
        if decision.user == '' then
          decision.user = text
        end
      elseif kind == 'click' then
        reward = number > 0 and 1 or reward
      elseif kind == 'rating' then
        reward = number
      elseif not (seen and seen[text]) then
        if text ~= '' then
          seen = seen or {}
          seen[text] = true
        end
        reward = math.min((reward or 0) + number, scale[2])
      end
      own[#own + 1], decision.pulled = event, true
    end
  end
  decision.reward = reward or (kind ~= 'rating' and 0)
  return others
end

-- The decisions under one id, and the feedback that belongs to none of them.
-- There is more than one only when an id comes again outside its window, and closing lags.
local function join(record, scale)
  local decisions, rest, window = {}, record[EVENTS], record[WINDOW]
  if record[ARM] > 0 then
    decisions[1] = {
      due = record[OPENED] + window, selected = record[ARM], arm = record[ARM],
      propensity = record[PROPENSITY], user = '', events = {}, pulled = false,
      reward = false,
    }
    rest = judge(decisions[1], rest, record[OPENED] - record[LEAD] - window, scale)
  end
  local i = 1
  while rest[i] do
    if rest[i][NAMED] > 0 then
      local opened = rest[i][TIME]
      local decision = { due = opened + window, selected = 0, user = '', events = {} }
      decisions[#decisions + 1], rest, i = decision, judge(decision, rest, opened - window, scale), 1
    else
      i = i + 1
    end
  end
  return decisions, rest
end

local function credit_pull(slot, pulls, as_selected, exposure, reward)
  local change = change_of(slot)
  change[PULLS] = change[PULLS] + pulls
  if as_selected then
    change[SHOWN] = change[SHOWN] + pulls
  end
  if reward then
    change[OBSERVED] = change[OBSERVED] + pulls
    change[EXPOSURE] = change[EXPOSURE] + exposure
    change[REWARD_SUM] = change[REWARD_SUM] + pulls * reward
    change[REWARD_SQUARES] = change[REWARD_SQUARES] + pulls * reward * reward
  end
end

-- Adds the decisions to the counters, or with a sign of -1 takes them out again.
local function credit(experiment, record, decisions, sign)
  add(experiment * ARMS, OPEN_DECISIONS, sign * #decisions)
  for _, decision in ipairs(decisions) do
    if decision.pulled then
      local as_selected = decision.arm == decision.selected
      local exposure = sign * (as_selected and record[AFFINITY] or 1)
      credit_pull(experiment * ARMS + decision.arm, sign, as_selected, exposure, decision.reward)
    end
  end
end

-- When the first of these closes or ends its wait, but for a selection, whose chunk sees to that.
local function next_reminder(record, decisions, strays)
  local due = strays[1] and strays[1][TIME] + record[WINDOW]
  for _, decision in ipairs(decisions) do
    if decision.selected == 0 then
      due = math.min(due or decision.due, decision.due)
    end
  end
  return due
end
