-- Loads the prompt's modules. They see a copy of the globals, so that `type = 3` at the prompt does not break it.
local host = ...

local globals, modules = {}, { ["vm.repl.host"] = host }
for name, value in next, _G do globals[name] = value end
local load, require, assert = load, require, assert

function globals.require(name)
  local chunk_name = ("@%s.lua"):format(name:gsub("%.", "/"))
  if not name:find "^vm%.repl%." then return require(name) end
  modules[name] = modules[name] or assert(load(host.sources[chunk_name], chunk_name, "t", globals))()
  return modules[name]
end

return globals.require
