-- Quantizing the weights of a network's Dense and Embedding layers, in place.
local Block = require "mx.nn.block"
local Parameter = require "mx.nn.parameter"
local arguments = require "mx.internal.arguments"
local basic = require "mx.nn.basic"
local errors = require "mx.internal.errors"
local quantized = require "mx.nn.quantized"

local BLOCK = { "block", arguments.kind("a block", function(x) return Block:has_instance(x) end) }
local PATTERN = { "pattern", arguments.string, false }

---@return table<nn.Parameter, boolean> takes_blocks Whether every layer that holds it can read it quantized.
local function survey(block)
  local owners, takes_blocks = { block }, {}
  block:_each_member(function(_, member, depth)
    if Parameter:has_instance(member) then
      local owner = owners[depth]
      local is_layer = basic.Dense:has_instance(owner) and not owner.transposed or basic.Embedding:has_instance(owner)
      takes_blocks[member] = takes_blocks[member] ~= false and is_layer and member == owner.weight
    else
      owners[depth + 1] = member
    end
  end)
  return takes_blocks
end

local whole = {}

---Stores the weights of Dense and Embedding layers in a block format, after which they do not learn. It leaves those
---that are quantized already, and those whose rows are no multiple of 32. If one cannot be quantized, none changes.
---@param ... any block, format ("q8_0" or "q4_0"), pattern (as for `collect_params`)
---@return nn.Block block
function whole.quantize(...)
  local o = arguments.read("quantize", { BLOCK, quantized.FORMAT, PATTERN }, ...)
  local chosen = o.block:collect_params(o.pattern or nil)
  o.block:_each_member(function(name, member) -- GPT-2's layers keep their weights as (inputs, outputs).
    if member.transposed and member._straighten and chosen[name .. ".weight"] then member:_straighten() end
  end)
  local takes_blocks, changes, has_any = survey(o.block), {}, false
  for name, parameter in pairs(chosen) do
    if takes_blocks[parameter] and not parameter.format then
      parameter.name, takes_blocks[parameter] = name, false
      if parameter.deferred or parameter.shape[2] % quantized.BLOCK_LENGTH == 0 then
        changes[#changes + 1] = quantized.prepare(parameter, o.format)
      end
    end
    has_any = has_any or parameter.format
  end
  if not (has_any or changes[1]) then
    errors.raise("quantize: found no weight of a Dense or Embedding layer whose rows are a multiple of %d long%s",
      quantized.BLOCK_LENGTH, o.pattern and (", and whose name matches '%s'"):format(o.pattern) or "")
  end
  for _, change in ipairs(changes) do change() end
  return o.block
end

---Turns quantized weights into the floats that they stand for, which can learn again.
---@param ... any block, pattern (as for `collect_params`)
---@return nn.Block block
function whole.dequantize(...)
  local o = arguments.read("dequantize", { BLOCK, PATTERN }, ...)
  for _, parameter in pairs(o.block:collect_params(o.pattern or nil)) do parameter:dequantize() end
  return o.block
end

return whole
