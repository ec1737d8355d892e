-- Every script of a ledger starts with this. The scripts store bytes and never look inside them.
-- Lua does not roll back, so a script refuses a call before its first write or not at all.

local STATE, JOURNAL, SNAPSHOTS, RECORDS, CHUNKS, DUE, CLAIMED, LEADS = unpack(KEYS)
local OUTBOX, UNDELIVERED, UNSETTLED, READ_THROUGH, INDEX, WAITING, USERS = unpack(KEYS, 9)
local redis_call, sub, call = redis.call, string.sub, cmsgpack.unpack(ARGV[1])
local MOST_ARGUMENTS = 4000 -- Lua passes at most 8,000 to a function

local state = redis_call('HMGET', STATE, 'epoch', 'journal', 'revision', 'closed', call.writer or '')
local journal, revision = tonumber(state[2]) or 0, tonumber(state[3]) or 0
local closed, sequence = tonumber(state[4]) or 0, tonumber(state[5]) or 0
if state[1] ~= call.epoch or journal < call.journal or revision < call.revision then
  return { 'changed' }
end
-- A writer numbers its calls, so that it can repeat one whose reply was lost.
local is_repeat = sequence == call.sequence
if call.writer and not is_repeat and sequence ~= call.sequence - 1 then
  return { 'changed' }
end

local function in_pieces(command, key, arguments)
  for first = 1, #arguments, MOST_ARGUMENTS do
    redis_call(command, key, unpack(arguments, first, math.min(first + MOST_ARGUMENTS - 1, #arguments)))
  end
end

-- Returns the keys that are joined in `joined`, and their values, each '' where there is none.
local function read_fields(hash, joined, width)
  local keys, records = {}, {}
  for i = 1, #joined / width do
    keys[i] = sub(joined, (i - 1) * width + 1, i * width)
  end
  for first = 0, #keys - 1, MOST_ARGUMENTS do
    local found = redis_call('HMGET', hash, unpack(keys, first + 1, math.min(first + MOST_ARGUMENTS, #keys)))
    for i = 1, #found do
      records[first + i] = found[i] or ''
    end
  end
  return keys, records
end

local function now()
  local time = redis_call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Adds ARGV[2] to the journal, and queues the chunks that start at ARGV[first_chunk].
local function record_changes(first_chunk)
  if #ARGV[2] > 0 then
    redis_call('RPUSH', JOURNAL, ARGV[2])
    journal = redis_call('HINCRBY', STATE, 'journal', 1)
  end
  for i, due in ipairs(call.dues) do
    redis_call('HSET', CHUNKS, call.entry .. '.' .. i, ARGV[first_chunk + i - 1])
    redis_call('ZADD', DUE, due, call.entry .. '.' .. i)
  end
end

-- Every reply carries the journal's entries that the caller has not seen.
local function reply(...)
  for _, entry in ipairs(call.delivered or {}) do
    redis_call('HDEL', OUTBOX, entry, entry .. '+found', entry .. '+refused')
    redis_call('ZREM', UNDELIVERED, entry)
  end
  local missed = journal - call.journal
  local entries = missed > 0 and redis_call('LRANGE', JOURNAL, -missed, -1) or {}
  return { 'ok', journal, revision, closed, entries, { ... } }
end
