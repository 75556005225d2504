-- `local _ <close> = defer(fn)` calls `fn` when the block ends, however it does.
local Deferred = { __close = function(self) return self[1]() end } -- A tail call needs no memory.

---@param fn fun()
---@return table
return function(fn) return setmetatable({ fn }, Deferred) end
