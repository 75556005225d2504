-- Frozen weights that are still as a model's own files have them. A checkpoint leaves them out, and keeps a
-- fingerprint of each, by which it knows that it is resumed on the same ones.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

local pretrained = {}

---It takes a pass over the values, but only once while they stay as they were loaded.
---@param parameter nn.Parameter
---@return string
local function fingerprint(parameter)
  local cache = parameter:_is_as_pretrained() and parameter._pretrained or {}
  cache.checksum = cache.checksum or core.checksum(parameter:data():as_in_context(core.cpu()))
  return ("%s %s with CRC-32 %08x"):format(errors.shape(parameter.value_shape), parameter.format or parameter.dtype,
    cache.checksum)
end

---@param parameter nn.Parameter
---@return boolean
function pretrained.can_be_left_out(parameter) return parameter.grad_req == "null" and parameter:_is_as_pretrained() end

---Takes them out of `arrays`.
---@param params nn.Parameters
---@param arrays table<string, mx.NDArray> By the same names.
---@return table<string, string>? fingerprints If there are any.
function pretrained.leave_out(params, arrays)
  local fingerprints = {}
  for name in pairs(arrays) do
    if pretrained.can_be_left_out(params[name]) then
      fingerprints[name], arrays[name] = fingerprint(params[name]), nil
    end
  end
  return next(fingerprints) and fingerprints
end

---@param parameter? nn.Parameter
---@return string
local function describe(parameter)
  if not parameter then return "no such parameter" end
  return parameter._data and fingerprint(parameter) or "no values for it"
end

---Checks that a network has the weights that a checkpoint left out, and takes those out of `params`.
---@param params nn.Parameters
---@param fingerprints table<string, string>
---@return nn.Parameters params
---@return string? problem
function pretrained.others(params, fingerprints)
  local is_left_out = {}
  for _, name in ipairs(tables.sorted_keys(fingerprints)) do
    local own = describe(rawget(params, name))
    if own ~= fingerprints[name] then
      local problem = "leaves out the frozen '%s', which came from the model's files as %s, but the network has %s; "
          .. "load the same model, with the same dtype and quantization"
      return params, problem:format(name, fingerprints[name], own)
    end
    is_left_out[params[name]] = true
  end
  for name, parameter in next, params do
    if is_left_out[parameter] then params[name] = nil end
  end
  return params
end

return pretrained
