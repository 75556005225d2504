-- Hands cases to compare.py. For each it writes model.onnx and the files run1.npz, run2.npz... of inputs and of our
-- outputs, prints a line, and waits for one in return.
local mx = require "mx"

local folder, filter, extent = table.unpack(arg)
local judge = { path = folder .. "/model.onnx", is_quick = extent == "quick" }

function judge.report(name, verdict, detail)
  print(name, verdict, (tostring(detail):gsub("%s+", " ")))
  io.stdout:flush()
  assert(io.read())
end

---@param name string
---@param runs table[] Each is { inputs by name, outputs in order }.
---@param rule? table The fields of compare.py's Rule.
function judge.offer(name, runs, rule)
  for i, run in ipairs(runs) do
    local arrays = {}
    for key, array in pairs(run[1]) do arrays["in:" .. key] = array end
    for position, array in ipairs(run[2]) do arrays["out:" .. position] = array:tostype "default" end
    mx.nd.save(("%s/run%d.npz"):format(folder, i), arrays)
  end
  rule = rule or {}
  rule.runs = #runs
  judge.report(name, "compare", require("dkjson").encode(rule))
end

---Runs `body(name)`, unless the filter leaves it out.
function judge.case(name, body)
  if not name:find(filter, 1, true) then return end
  local succeeded, problem = pcall(body, name)
  if not succeeded then judge.report(name, "failed", problem) end
end

return judge
