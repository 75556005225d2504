-- Pooling over 1, 2 or 3 axes. Inputs are (batch, channels, ...), and strides default to the window's size.
local Block = require "mx.nn.block"
local arguments = require "mx.internal.arguments"
local nd = require "mx.nd"
local window = require "mx.nn.window"

---@class nn.Pooling: nn.Block
local Pooling = Block:extend "Pooling"

function Pooling:init(...)
  local rank, pool_type = self._rank, self._pool_type
  if self._is_global then
    self:_configure({ window.layout(rank) }, ...)
    self._attributes = { kernel = window.expand(1, rank), pool_type = pool_type, global_pool = true }
    return
  end
  local counts = window.per_axis(arguments.count, rank)
  self:_configure({
    { "pool_size", counts, 2 },
    { "strides", counts, false },
    { "padding", window.per_axis(arguments.size, rank), 0 },
    window.layout(rank),
    { "ceil_mode", arguments.boolean, false },
    pool_type == "avg" and { "count_include_pad", arguments.boolean, true } or nil,
  }, ...)
  self._attributes = {
    kernel = window.expand(self.pool_size, rank),
    stride = window.expand(self.strides or self.pool_size, rank),
    pad = window.expand(self.padding, rank),
    pool_type = pool_type,
    pooling_convention = self.ceil_mode and "full" or "valid",
    count_include_pad = self.count_include_pad,
  }
end

function Pooling:forward(x) return nd.Pooling(x, self._attributes) end

---@param form "Max"|"Avg"|"GlobalMax"|"GlobalAvg"
---@param rank integer
---@return fun(pool_size?: integer|integer[], options?: table): nn.Pooling
local function define(form, rank)
  local members = { _rank = rank, _pool_type = form:sub(-3):lower(), _is_global = form:find "^Global" ~= nil }
  return Pooling:extend(("%sPool%dD"):format(form, rank), members)
end

return {
  MaxPool1D = define("Max", 1),
  MaxPool2D = define("Max", 2),
  MaxPool3D = define("Max", 3),
  AvgPool1D = define("Avg", 1),
  AvgPool2D = define("Avg", 2),
  AvgPool3D = define("Avg", 3),
  GlobalMaxPool1D = define("GlobalMax", 1),
  GlobalMaxPool2D = define("GlobalMax", 2),
  GlobalMaxPool3D = define("GlobalMax", 3),
  GlobalAvgPool1D = define("GlobalAvg", 1),
  GlobalAvgPool2D = define("GlobalAvg", 2),
  GlobalAvgPool3D = define("GlobalAvg", 3),
}
