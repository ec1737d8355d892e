-- The keys, and the reply that keeps a selector's mirror of the totals current.

local STATE, TOTALS, JOURNAL, OPEN, DUE, CHUNKS, OUTBOX, ARM_STATES, READ_THROUGH, CLAIMED =
  unpack(KEYS)
local redis_call, pack, unpack_one = redis.call, cmsgpack.pack, cmsgpack.unpack
local call = unpack_one(ARGV[1])

local function read_state(more)
  local fields = redis_call(
    'HMGET', STATE, 'id', 'rebuilding', 'journal', 'journal_bytes', 'revision', 'closed', unpack(more)
  )
  return {
    id = fields[1],
    rebuilding = fields[2],
    journal = tonumber(fields[3]) or 0,
    journal_bytes = tonumber(fields[4]) or 0,
    revision = tonumber(fields[5]) or 0,
    closed = tonumber(fields[6]) or 0,
  }, { unpack(fields, 7) }
end

-- Why the caller's picture of this ledger is no longer true, if it is not.
local function mismatch(state)
  if not state.id or (state.rebuilding and not call.rebuilding) then
    return { 'wiped' }
  end
  if state.id ~= call.ledger or state.journal < call.journal or state.revision < call.revision then
    return { 'went_back' }
  end
end

local function reply(state, result, newest_entry)
  local missed = state.journal - call.journal
  local entries = {}
  if missed == 1 and newest_entry then
    entries[1] = newest_entry
  elseif missed > 0 then
    entries = redis_call('LRANGE', JOURNAL, -missed, -1)
  end
  return { 'ok', state.journal, state.revision, entries, result }
end
