-- Our side of reading a table. What is compared draws on a column of each kind of number.
local serve = require "bench.protocol"
local workload, _, folder = ...
local path = folder .. (workload == "table_jsonl" and "/table.jsonl" or "/table.csv")

serve(function()
  collectgarbage() -- pandas frees its last table too.
  local t = mx.io.read_table(path)
  return t:column "price":mean() * t:column "score":mean() * t:column "joined":mean() * t:column "active":mean()
end)
