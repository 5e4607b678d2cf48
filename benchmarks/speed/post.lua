-- For wrk: POSTs files in turn, and prints one line of JSON. After `--` come their content type, a
-- tag that is appended to each with a serial number (`-` for none), and their names.
local bodies, requests, sent, headers, tag = {}, {}, 0

function init(args)
  headers, tag = {["Content-Type"] = args[1]}, args[2]
  for index = 3, #args do
    local file = assert(io.open(args[index], "rb"))
    bodies[#bodies + 1] = file:read("*a")
    requests[#bodies] = wrk.format("POST", nil, headers, bodies[#bodies])
    file:close()
  end
end

function request()
  local turn = sent % #bodies + 1
  sent = sent + 1
  if tag == "-" then return requests[turn] end
  return wrk.format("POST", nil, headers, bodies[turn] .. tag .. sent)
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"requests": %d, "seconds": %f, "p50_ms": %f, "p99_ms": %f, "refused": %d, "lost": %d}\n',
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout))
end
