-- Replays the folders that are named on standard input, and prints a line of verdict and details for each.
local replay = require "spec.support.onnx_replay"

io.stdout:setvbuf "line"
for folder in io.lines() do
  local verdict, detail = replay(folder, true)
  print(verdict, (tostring(detail):gsub("%s+", " ")))
end
