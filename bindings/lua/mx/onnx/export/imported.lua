-- An imported model is exported as its own graph, with its parameters' present values. So its free lengths, control
-- flow and quantized operators all stay, which no trace could promise.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local lora = require "mx.nn.lora"
local ports = require "mx.onnx.load.ports"
local rename_ports = require "mx.onnx.export.renaming"
local tensors = require "mx.onnx.load.tensors"

local FIRST_IR_VERSION = 4 -- Before it, every initializer had to be an input.

---@param found mx.onnx.FoundParameter
local function values_of(found)
  local layer = found.stored.layer
  local values = layer and layer.lora_A and lora.merged_weight(layer) or found.parameter:dequantized()
  if layer and layer._is_turned then values = values:transpose() end
  return values:astype(found.dtype, { copy = false }):as_in_context(core.cpu())
end

local function copy_message(message, found_by_tensor)
  local copy = {}
  for key, value in next, message do
    copy[key] = type(value) == "table" and copy_message(value, found_by_tensor) or value
  end
  if found_by_tensor[message] then copy.raw_data = values_of(found_by_tensor[message]) end
  if copy.learns ~= nil then copy.doc_string = tensors.NOTES[copy.learns] end
  if copy.data_type and not copy.raw_data then
    errors.raise("export_model: the unused tensor %s has a type that is not supported", errors.show(copy.name))
  end
  return copy
end

---@param port mx.onnx.Port
---@param shape mx.onnx.Shape
local function narrow(proto, port, shape)
  local dims, fits = {}, not port.is_sequence and not port.is_optional and #shape == #(port.shape or shape)
  for axis, length in ipairs(shape) do
    local declared = port.shape and port.shape[axis] or -1
    fits = fits and (type(declared) == "string" or declared == -1 or declared == length)
    dims[axis] = { [type(length) == "string" and "dim_param" or "dim_value"] = length }
  end
  if not fits then
    errors.raise("export_model: the model takes %s as '%s', got %s", ports.show(port), port.name, errors.show(shape))
  end
  proto.type = proto.type or { tensor_type = {} }
  proto.type.tensor_type.shape = { dim = dims }
end

---An input may be called by its own name, or by that which any block's has.
---@param inputs mx.onnx.Inputs
---@return table[] protos Of the inputs, in order.
---@return table<table, string> names What each is to be called.
local function apply_shapes(graph, own_ports, inputs)
  local protos, is_used, listed, names = {}, {}, {}, {}
  for _, proto in ipairs(graph.input) do protos[proto.name or ""] = proto end
  for i, port in ipairs(own_ports) do
    local usual = #own_ports == 1 and "data" or "data" .. i - 1
    local name = not inputs.shapes[port.name] and inputs.shapes[usual] and not protos[usual] and usual or port.name
    if inputs.shapes[name] then narrow(protos[port.name], port, inputs.shapes[name]) end
    if (inputs.dtypes[name] or port.dtype) ~= port.dtype then
      errors.raise("export_model: the model takes %s as '%s', got %s", port.dtype, port.name, inputs.dtypes[name])
    end
    is_used[name], listed[i], names[protos[port.name]] = true, protos[port.name], name
  end
  for name in pairs(inputs.shapes) do
    if not is_used[name] then
      errors.raise("export_model: there is no input '%s'%s", name, errors.hint(name, ports.names_of(own_ports)))
    end
  end
  return listed, names
end

---@param block mx.onnx.Model
---@param inputs mx.onnx.Inputs Those that it leaves out keep their shapes.
---@param output_names string[]?
---@return table model
return function(block, inputs, output_names)
  local found_by_tensor = {}
  for _, found in ipairs(block._found) do found_by_tensor[found.stored.tensor] = found end
  local model = copy_message(block._proto, found_by_tensor)
  model.ir_version = math.max(model.ir_version, FIRST_IR_VERSION)
  model.producer_name, model.producer_version = "mxlua", core.version
  local protos, names = apply_shapes(model.graph, block.inputs, inputs)
  for i, port in ipairs(model.graph.output) do names[port] = (output_names or {})[i] end
  rename_ports(model.graph, protos, names)
  return model
end
