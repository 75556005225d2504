-- Keeps calls that are made at random inside the current folder, and away from other processes and the network.
local core = require "mx.core"

local function refuse() error("not in this test", 0) end

local function guard_path(path)
  if path:find "^[/~]" or path:find("..", 1, true) then refuse() end
end

return function()
  debug.getregistry()["mx.path_guard"] = guard_path
  for name in pairs(core) do
    if name:find "^cluster_" or name == "new_reducer" or name == "http_client" then core[name] = refuse end
  end
  local open = io.open
  -- luacheck: push ignore 122
  function io.open(path, mode) return guard_path(path) or open(path, mode) end

  io.popen, io.lines, os.execute, os.exit, os.remove, os.rename = refuse, refuse, refuse, refuse, refuse, refuse
  -- luacheck: pop
end
