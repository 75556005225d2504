-- mx.predict: a network's outputs for all of some data.
local Block = require "mx.nn.block"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local in_order = require "mx.fit.in_order"
local nd = require "mx.nd"

local SIGNATURE = {
  { "net", arguments.callable },
  { "data", arguments.any },
  { "batch_size", arguments.count, false },
  { "labels", arguments.boolean, true },
}

local function context_of(net)
  for _, parameter in pairs(Block:has_instance(net) and net:collect_params() or {}) do
    if parameter:_context() then return parameter:_context() end
  end
end

---@param pieces mx.NDArray[] Those of the earlier batches.
local function check_output(output, position, pieces)
  if not core.is_array(output) or output.ndim == 0 then
    errors.raise("predict: expected a row for each sample as output %d, got %s", position, errors.show_array(output))
  end
  local shape = errors.shape { table.unpack(output.shape, 2) }
  local first = pieces[1] and errors.shape { table.unpack(pieces[1].shape, 2) } or shape
  if shape ~= first then
    errors.raise("predict: the rows of output %d have shape %s in one batch and %s in another", position, first, shape)
  end
end

---@param ... any
---@return mx.NDArray ...
return function(...)
  local o = arguments.read("predict", SIGNATURE, ...)
  local _ <close> = autograd.pause()
  local ctx, outputs = context_of(o.net), {}
  for parts in in_order("predict", o.data, o.batch_size) do
    local count = o.labels and math.max(parts.n - 1, 1) or parts.n
    for i = 1, ctx and count or 0 do
      if core.is_array(parts[i]) then parts[i] = parts[i]:as_in_context(ctx) end
    end
    local results = table.pack(o.net(table.unpack(parts, 1, count)))
    for i = 1, math.max(results.n, 1) do
      outputs[i] = outputs[i] or {}
      check_output(results[i], i, outputs[i])
      table.insert(outputs[i], results[i]:as_in_context(core.cpu()))
    end
  end
  if not outputs[1] then errors.raise "predict: the data has no samples" end
  for i, pieces in ipairs(outputs) do outputs[i] = nd.concat(pieces, { dim = 0 }) end
  return table.unpack(outputs)
end
