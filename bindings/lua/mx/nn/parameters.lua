-- A table of parameters by name, which `pairs` walks in the order of the network, and its file.
local Parameter = require "mx.nn.parameter"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local checked_cast = require "mx.internal.checked_cast"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local replicas = require "mx.nn.replicas"
local unread = require "mx.io.unread"
local weights = require "mx.io.weights"

local parameters = {}

---@class nn.Parameters
---@field [string] nn.Parameter
local methods = {}

---The names in a table: first those in `order`, and then any others sorted.
---@param by_name table<string, any>
---@param order? string[]
---@return string[]
function parameters.names(by_name, order)
  local names, others, listed = {}, {}, {}
  for _, name in ipairs(order or {}) do
    if rawget(by_name, name) then names[#names + 1], listed[name] = name, true end
  end
  for name in next, by_name do
    if not listed[name] then others[#others + 1] = name end
  end
  table.sort(others)
  return table.move(others, 1, #others, #names + 1, names)
end

local function ordered_pairs(self)
  local names, position = parameters.names(self, getmetatable(self).order), 0
  return function()
    position = position + 1
    local name = names[position]
    return name, name and self[name]
  end
end

local function describe(self)
  local lines = {}
  for name, p in pairs(self) do lines[#lines + 1] = ("%s %s"):format(name, p:_describe()) end
  return table.concat(lines, "\n")
end

---@param by_name table<string, nn.Parameter>
---@param order string[]
---@return nn.Parameters
function parameters.new(by_name, order)
  return setmetatable(by_name,
    { order = order, __name = "nn.Parameters", __index = methods, __pairs = ordered_pairs, __tostring = describe })
end

---Sets a field of every parameter, as in `params:setattr("grad_req", "null")`.
---@param field "grad_req"|"lr_mult"|"wd_mult"
---@param value any
function methods:setattr(field, value)
  arguments.read("setattr", { { "field", arguments.one_of("grad_req", "lr_mult", "wd_mult") } }, field)
  if field ~= "grad_req" then arguments.read("setattr", { { field, arguments.number } }, value) end
  for _, parameter in pairs(self) do parameter[field] = value end
end

---As a block's method of that name.
---@param ... any init, ctx, force_reinit
function methods:initialize(...)
  local how, is_done = Parameter._read_initialize(...), {}
  for name, parameter in pairs(self) do
    if not is_done[parameter] then
      parameter.name, is_done[parameter] = name, true
      parameter:initialize(how)
    end
  end
end

---@param ctx mx.Context|mx.Context[]
function methods:reset_ctx(ctx)
  for _, parameter in pairs(self) do parameter:reset_ctx(ctx) end
end

function methods:zero_grad()
  for _, parameter in pairs(self) do parameter:zero_grad() end
end

local function name_in_file(name, parameter)
  return parameter._saved_as and name:match("^(.-)[^.]*$") .. parameter._saved_as or name
end

---@param by_name nn.Parameters
---@return table<string, mx.NDArray> arrays A shared one under its first name only.
function parameters.arrays(by_name)
  local arrays, seen = {}, {}
  for name, parameter in pairs(by_name) do
    if not seen[parameter] then arrays[name], seen[parameter] = parameter:data(), true end
  end
  return arrays
end

local SAVE = { { "filename", arguments.string }, { "deduplicate", arguments.boolean, false } }

---@param by_name nn.Parameters
function parameters.save(by_name, ...)
  local options, arrays, saved = arguments.read("save_parameters", SAVE, ...), {}, {}
  for name, parameter in pairs(by_name) do
    if not (options.deduplicate and saved[parameter]) then
      arrays[name_in_file(name, parameter)], saved[parameter] = parameter:data(), true
    end
  end
  nd.save(options.filename, arrays)
end

local LOAD = {
  { "filename", arguments.string },
  { "ctx", arguments.any, false },
  { "allow_missing", arguments.boolean, false },
  { "ignore_extra", arguments.boolean, false },
  { "cast_dtype", arguments.boolean, false },
  { "dtype_source", arguments.one_of("current", "saved"), "current" },
}

local function some_of(names)
  local shown = math.min(#names, 5)
  local rest = #names > shown and (" and %d more"):format(#names - shown) or ""
  return ("'%s'%s"):format(table.concat(names, "', '", 1, shown), rest)
end

local function read_by_name(path, by_name)
  local own_names = {}
  for name, parameter in pairs(by_name) do own_names[name_in_file(name, parameter)] = name end
  local source, loaded = ("'%s'"):format(path), nd.load(path)
  for name, message in pairs(weights.by_name(source, unread.of(loaded), own_names)) do
    if by_name[name] then errors.raise("load_parameters: %s", message) end
  end
  return weights.by_name(source, loaded, own_names)
end

---@param by_name nn.Parameters
---@param arrays table<string, mx.NDArray>
---@param options? table Those of `load_parameters`, which a message may then recommend.
---@param is_any_dtype? boolean As `cast_dtype`, for a caller that has none of those options.
---@return string? problem
function parameters.find_problem(by_name, arrays, options, is_any_dtype)
  local function advice(option, purpose) return options and ("; pass %s = true to %s"):format(option, purpose) or "" end
  local allowed = options or {}
  local extra, missing, supplied = {}, {}, {}
  for _, name in ipairs(parameters.names(arrays)) do
    local parameter, array = rawget(by_name, name), arrays[name]
    if not parameter then
      extra[#extra + 1] = name
    elseif not core.is_array(array) then
      return ("has no array as '%s'"):format(name)
    elseif parameter.format and (array.dtype ~= "uint8" or not parameter:_fits(array.shape)) then
      local message = "has '%s' as %s %s, but the network's is %s; load floats before nn.quantize, and blocks after it"
      return message:format(name, errors.shape(array.shape), array.dtype, parameter:_describe())
    elseif array.dtype == "uint8" and array.ndim == 3 and parameter.shape and #parameter.shape == 2 then
      return ("has '%s' quantized, but the network's is not; call nn.quantize with its format first"):format(name)
    elseif not parameter:_fits(array.shape) then
      local shapes = { errors.shape(array.shape), errors.shape(parameter.shape) }
      return ("has '%s' of shape %s, but the network's is %s"):format(name, table.unpack(shapes))
    elseif parameter.dtype ~= array.dtype and not (allowed.cast_dtype or is_any_dtype) then
      local message = "has '%s' as %s, but the network's is %s%s"
      return message:format(name, array.dtype, parameter.dtype, advice("cast_dtype", "convert it"))
    elseif supplied[parameter] and not weights.are_equal(arrays[supplied[parameter]], array) then
      return ("has different values for '%s' and '%s', which the network shares"):format(supplied[parameter], name)
    else
      supplied[parameter] = name
    end
  end
  for name, parameter in pairs(by_name) do
    if not supplied[parameter] then missing[#missing + 1] = name end
  end
  if #missing > 0 and not allowed.allow_missing then
    local instead = #extra > 0 and ", and has " .. some_of(extra) or ""
    return ("lacks %s%s%s"):format(some_of(missing), instead, advice("allow_missing", "load the rest"))
  elseif #extra > 0 and not allowed.ignore_extra then
    return ("has %s, which the network lacks%s"):format(some_of(extra), advice("ignore_extra", "load the rest"))
  end
end

---@param by_name nn.Parameters
---@param arrays table<string, mx.NDArray> With no problem, and nobody else's.
---@param options? table Those of `load_parameters`.
function parameters.take(by_name, arrays, options)
  local _ <close> = autograd.pause()
  local ready = {}
  for name, parameter in pairs(by_name) do
    local array = not ready[parameter] and arrays[name]
    if array then
      local dtype = options and options.dtype_source == "current" and parameter.dtype or array.dtype
      if array.stype ~= "default" then array = array:tostype "default" end
      ready[parameter] = checked_cast(array, dtype, ("load_parameters: '%s'"):format(name))
    end
  end
  for _, parameter in pairs(by_name) do
    local array = ready[parameter]
    if array then
      local ctx = replicas.place(parameter, options and options.ctx) or parameter:_context()
      parameter:_take(ctx and array:as_in_context(ctx) or array)
      ready[parameter] = nil
    end
  end
end

---No parameter changes unless the whole file fits.
---@param by_name nn.Parameters
function parameters.load(by_name, ...)
  local options = arguments.read("load_parameters", LOAD, ...)
  local arrays = read_by_name(options.filename, by_name)
  local problem = parameters.find_problem(by_name, arrays, options)
  if problem then errors.raise("load_parameters: '%s' %s", options.filename, problem) end
  parameters.take(by_name, arrays, options)
end

return parameters
