-- For wrk. Posts the body in the file args[1], asking in turn for the models m0 to m<args[2] - 1>, with the key args[3].
local requests, sent = {}, 0

function init(args)
  local body = io.open(args[1]):read("*a")
  local headers = { ["Content-Type"] = "application/json", Authorization = "Bearer " .. args[3] }
  for model = 1, tonumber(args[2]) do
    local named = body:gsub("MODEL", "m" .. (model - 1))
    requests[model] = wrk.format("POST", nil, headers, named)
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  local format = '{"requests": %d, "failed": %d, "p50": %d, "p99": %d}'
  print(format:format(summary.requests, failed, latency:percentile(50), latency:percentile(99)))
end
