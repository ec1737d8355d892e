-- For wrk: posts messages with fresh ids. Arguments: a tag of 8 hex digits, messages in a call.
local tag, size, count = nil, nil, 0
local headers = { ['Content-Type'] = 'application/json' }
local MESSAGE = '{"experiment":"banner","id":"%s-0000-4000-8000-%012x","user":"user-%d"}'

function init(arguments)
  tag, size = arguments[1], tonumber(arguments[2])
end

function request()
  local messages = {}
  for i = 1, size do
    count = count + 1
    messages[i] = MESSAGE:format(tag, count, count * 7919 % 1000000)
  end
  local body = size == 1 and messages[1] or '[' .. table.concat(messages, ',') .. ']'
  return wrk.format('POST', nil, headers, body)
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests, summary.duration, failed, latency:percentile(50), latency:percentile(99))
end
