-- Functions that are called before and after a block.
local arguments = require "mx.internal.arguments"
local trace = require "mx.internal.trace"

local hooks = {}

---Takes a hook off its block when it is detached or closed.
---@class nn.HookHandle
---@field _hook function
---@field _list nn.HookHandle[]
local Handle = { __name = "nn.HookHandle" }
Handle.__index = Handle

function Handle:detach()
  for i = #self._list, 1, -1 do
    if self._list[i] == self then table.remove(self._list, i) end
  end
  trace.invalidate()
end

Handle.__close = Handle.detach

---@param who string
---@param block nn.Block
---@param when "before"|"after"
---@param hook any
---@return nn.HookHandle
function hooks.add(who, block, when, hook)
  arguments.read(who, { { "hook", arguments.callable } }, hook)
  if not rawget(block, "_hooks") then rawset(block, "_hooks", { before = {}, after = {} }) end
  local handle = setmetatable({ _hook = hook, _list = block._hooks[when] }, Handle)
  table.insert(handle._list, handle)
  trace.invalidate()
  return handle
end

local function notify(list, ...)
  for _, handle in ipairs { table.unpack(list) } do handle._hook(...) end -- A hook may detach itself.
end

---Calls `run(block, ...)` between the block's hooks.
---@param run function
---@param block nn.Block
---@param ... any
---@return any ...
function hooks.around(run, block, ...)
  notify(block._hooks.before, block, { ... })
  local results = table.pack(run(block, ...))
  notify(block._hooks.after, block, { ... }, results.n == 1 and results[1] or { table.unpack(results, 1, results.n) })
  return table.unpack(results, 1, results.n)
end

return hooks
