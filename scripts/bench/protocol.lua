-- A worker in Lua. protocol.py describes what it reads and writes.
mx.random.seed(1)

---@param run fun(): mx.NDArray Does the work once.
return function(run)
  local checked = {}
  for i = 1, 3 do checked[i] = ("%.9g"):format(run():mean():item()) end
  io.stdout:setvbuf "line"
  print(table.concat(checked, " "))
  for count in io.lines() do
    local start = mx.time()
    for _ = 1, tonumber(count) do run() end
    mx.waitall()
    print(mx.time() - start)
  end
end
