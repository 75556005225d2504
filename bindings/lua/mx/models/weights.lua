-- Gives a model the arrays of its files. They stay mapped, unless they have to be converted or moved.
local autograd = require "mx.autograd"
local errors = require "mx.internal.errors"
local parameters = require "mx.nn.parameters"
local tables = require "mx.internal.tables"
local unread = require "mx.io.unread"

local weights = {}

---@param arrays table<string, mx.NDArray>
---@return table<string, true>
function weights.names(arrays) return tables.set(tables.sorted_keys(arrays, "string")) end

---@param name string
---@param patterns? string|string[]
local function matches(name, patterns)
  for _, pattern in ipairs(tables.as_list(patterns)) do
    if name:find(pattern) then return true end
  end
  return false
end

---The model's name for an array of the file, or nil if it can be dropped.
---@param name string
---@param family mx.models.Family
---@param params nn.Parameters
---@return string?
local function own_name(name, family, params)
  name = family.rename and family.rename(name) or name
  local prefix = family.base and family.base .. "." or ""
  local bare = name:sub(1, #prefix) == prefix and name:sub(#prefix + 1) or name
  for _, candidate in ipairs { name, prefix .. name, bare } do
    if rawget(params, candidate) then return candidate end
  end
  return not (matches(name, family.unused) or matches(bare, family.unused)) and name or nil
end

---@param source mx.models.Source
---@param family mx.models.Family
---@param params nn.Parameters
---@return table<string, mx.NDArray> arrays By the model's names, as are the formats.
---@return table<string, string> formats
local function rename(source, family, params)
  local arrays, formats, origins = {}, {}, {}
  for name, message in pairs(unread.of(source.arrays)) do
    if own_name(tostring(name), family, params) then errors.raise("%s", message) end
  end
  for _, name in ipairs(tables.sorted_keys(source.arrays, "string")) do
    local own = own_name(name, family, params)
    if origins[own] then errors.raise("'%s' has both '%s' and '%s'", source.path, origins[own], name) end
    if own then arrays[own], formats[own], origins[own] = source.arrays[name], source.formats[name], name end
  end
  return arrays, formats
end

---The parts of the head that the file cannot fill. Those are taken out of `params` and `arrays`.
---@return nn.Parameter[]
local function take_new_head(params, arrays, family)
  local head = {}
  for _, name in ipairs(tables.sorted_keys(params)) do
    if matches(name, family.head) and not (arrays[name] and params[name]:_fits(arrays[name].shape)) then
      head[#head + 1], params[name], arrays[name] = params[name], nil, nil
    end
  end
  return head
end

---@param arrays table<string, mx.NDArray>
---@return string dtype That of most of the floats.
local function stored_dtype(arrays)
  local sizes, commonest = { float32 = 0 }, "float32"
  for _, name in ipairs(tables.sorted_keys(arrays)) do
    local dtype = arrays[name].dtype
    sizes[dtype] = (sizes[dtype] or 0) + arrays[name].size
    if dtype:find "float" and sizes[dtype] > sizes[commonest] then commonest = dtype end
  end
  return commonest
end

---Quantizes and converts one array at a time, so that the pages of those which are replaced do not add up.
---@param parameter nn.Parameter It has the format and dtype that it is to keep, and no values.
---@param array mx.NDArray
local function fill(parameter, array)
  local format, dtype = parameter.format, parameter.value_dtype
  parameter:dequantize()
  parameter:_adopt(array)
  if format then parameter:quantize(format) end
  parameter:cast(dtype)
  if parameter._data ~= array then local _ <close> = array end
end

---@param model mx.Model With no values yet.
---@param family mx.models.Family
---@param source mx.models.Source
---@param options table Those of `load`.
function weights.adopt(model, family, source, options)
  local _ <close> = autograd.pause()
  local params = model:collect_params()
  local arrays, formats = rename(source, family, params)
  for name, layer in pairs((source.is_dense or options.quantize) and model:_conv1d_layers() or {}) do
    layer:_straighten()
    if arrays[name] and not source.is_dense then arrays[name] = arrays[name].T end
  end
  for name, parameter in pairs(params) do
    parameter.name, parameter._grad_is_lazy = name, true
    if formats[name] then
      parameter:set_quantized(arrays[name], formats[name])
    elseif arrays[name] and parameter.dtype:find "float" and not arrays[name].dtype:find "float" then
      errors.raise("'%s' has '%s' as %s, but expected floats", source.path, name, arrays[name].dtype)
    end
  end
  local new_head = options.num_labels and take_new_head(params, arrays, family) or {}
  local problem = parameters.find_problem(params, arrays, nil, true)
  if problem then errors.raise("'%s' %s", source.path, problem) end

  model:cast(options.dtype == "auto" and stored_dtype(arrays) or options.dtype)
  if options.quantize then model:_quantize(options.quantize) end
  for name, parameter in pairs(params) do
    if arrays[name] and not parameter._data then
      if matches(name, family.head) then parameter:dequantize() end -- It is small, and may be trained further.
      fill(parameter, arrays[name])
    end
    if arrays[name] then
      if options.ctx then parameter:reset_ctx(options.ctx) end
      parameter:_mark_pretrained()
    end
  end
  for _, parameter in ipairs(new_head) do
    parameter:dequantize()
    parameter:initialize(model._initializer, options.ctx or nil)
  end
end

return weights
