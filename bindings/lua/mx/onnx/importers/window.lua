-- The geometry that convolutions and poolings share: kernel, strides, dilations and padding over the spatial axes,
-- which follow those of the batch and the channels.
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

local window = {}

---Each list has an entry for each spatial axis.
---@class mx.onnx.Window
---@field kernel integer[]
---@field strides integer[]
---@field dilations integer[]
---@field extents integer[] The kernel's size with its dilation.
---@field before integer[] Padding.
---@field after integer[]
---@field auto_pad "NOTSET"|"SAME_UPPER"|"SAME_LOWER"|"VALID"

local function bounded(node, name, least)
  local list = node:ints(name, false)
  if list and math.min(least, table.unpack(list)) < least then
    node:refuse("expected '%s' of %d or more, got (%s)", name, least, table.concat(list, ", "))
  end
  return list and #list > 0 and list
end

---Divides an axis's padding between its ends. What is odd goes after for SAME_UPPER, and otherwise before.
---@param w mx.onnx.Window
---@param i integer
---@param total integer
function window.share_padding(w, i, total)
  total = math.max(total, 0)
  w.before[i] = w.auto_pad == "SAME_UPPER" and total // 2 or total - total // 2
  w.after[i] = total - w.before[i]
end

---Reads a node's attributes. The result works out the window for an input, and for a kernel if weights give one.
---@param node mx.onnx.Node
---@return fun(x: mx.NDArray, kernel: integer[]?): mx.onnx.Window
function window.read(node)
  local auto_pad = node:choice("auto_pad", "NOTSET", common.words "NOTSET SAME_LOWER SAME_UPPER VALID")
  local stated, pads = bounded(node, "kernel_shape", 1), bounded(node, "pads", 0)
  local strides, dilations = bounded(node, "strides", 1), bounded(node, "dilations", 1)
  if auto_pad ~= "NOTSET" and pads and math.max(table.unpack(pads)) > 0 then
    node:refuse "expected 'auto_pad' or 'pads', got both"
  end
  return function(x, kernel)
    kernel = kernel or stated or errors.raise "expected 'kernel_shape'"
    local count = #kernel
    if stated and table.concat(stated, " ") ~= table.concat(kernel, " ") then
      errors.raise("expected a kernel of shape %s, got %s", errors.shape(stated), errors.shape(kernel))
    end
    common.check_rank("X", x, count + 2)
    local ones, ends = common.repeated(count, 1), pads or common.repeated(2 * count, 0)
    local w = { kernel = kernel, strides = strides or ones, dilations = dilations or ones, auto_pad = auto_pad }
    common.check_count("strides", w.strides, count)
    common.check_count("dilations", w.dilations, count)
    common.check_count("pads", ends, 2 * count)
    w.extents, w.before, w.after = {}, {}, {}
    for i = 1, count do
      w.extents[i], w.before[i], w.after[i] = (kernel[i] - 1) * w.dilations[i] + 1, ends[i], ends[count + i]
      if auto_pad:find "SAME" then
        window.share_padding(w, i, w.extents[i] - 1 - (x.shape[i + 2] - 1) % w.strides[i])
      end
    end
    return w
  end
end

---@param x mx.NDArray
---@param before integer[] For each spatial axis. A negative amount crops.
---@param after integer[]
---@param value number|mx.NDArray
---@return mx.NDArray
function window.pad(x, before, after, value)
  return common.pad(x, tables.join({ 0, 0 }, before), tables.join({ 0, 0 }, after), value)
end

---Our operators pad both ends of an axis alike. This adds the rest to the input.
---@param x mx.NDArray
---@param w mx.onnx.Window
---@param value number|mx.NDArray
---@return mx.NDArray x
---@return integer[] pad What is left for the operator.
function window.even_out(x, w, value)
  local pad, before, after = {}, {}, {}
  for i = 1, #w.kernel do
    pad[i] = math.min(w.before[i], w.after[i])
    before[i], after[i] = w.before[i] - pad[i], w.after[i] - pad[i]
  end
  return window.pad(x, before, after, value), pad
end

return window
