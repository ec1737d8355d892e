-- Every script that changes a catalog starts with this. A change raises the ledger's revision, and
-- notes which part changed: "N" for experiment N, "N arms" for more arms, or "N A" for its arm A.

local STATE, JOURNAL, UNDELIVERED, SNAPSHOTS, REVISIONS = unpack(KEYS)
local EXPERIMENTS, EXPERIMENT_NUMBERS, FREE_EXPERIMENTS = unpack(KEYS, 6)
local ARMS, NUMBERS, FREE, STATES, SEEN = unpack(KEYS, 9) -- those of `call.experiment`
local redis_call, call = redis.call, cmsgpack.unpack(ARGV[1])
if redis_call('HGET', STATE, 'epoch') ~= call.epoch then
  return 0
end

local function revise(experiment, part)
  part = part and experiment .. ' ' .. part or experiment
  redis_call('ZADD', REVISIONS, redis_call('HINCRBY', STATE, 'revision', 1), part)
end

local function set_state(arm, state)
  redis_call('HSET', STATES, arm, state)
  revise(call.experiment, arm)
end

-- An entry of the outbox knows experiments and arms only by their numbers.
local function has_old_output()
  local limit = redis_call('TIME')[1] * 1000 - call.output_age
  return redis_call('ZCOUNT', UNDELIVERED, '-inf', limit) > 0
end

-- A caller that is behind may mean an experiment whose number has been freed since.
if call.experiment then
  local entry = redis_call('HGET', EXPERIMENTS, call.experiment)
  if not entry or tonumber(entry:match('%d+')) ~= call.since then
    return 0
  end
end
