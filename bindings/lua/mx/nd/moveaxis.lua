-- nd.moveaxis, which loads on first use.
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

local AXES = arguments.either(arguments.integer, arguments.list_of(arguments.integer))
local SIGNATURE = { { "data", arguments.kind("an array", core.is_array) }, { "source", AXES }, { "destination", AXES } }

---@param given integer|integer[]
---@param shape integer[]
---@return integer[] axes Counted from the front.
---@return table<integer, true> is_listed
local function resolve(given, shape)
  local axes, is_listed = {}, {}
  for i, axis in ipairs(tables.as_list(given)) do
    if axis + #shape < 0 or axis >= #shape or is_listed[axis % #shape] then
      errors.raise("moveaxis: expected distinct axes of shape %s, got %s", shape, errors.show(given))
    end
    axes[i], is_listed[axis % #shape] = axis % #shape, true
  end
  return axes, is_listed
end

return function(...)
  local given = arguments.read("moveaxis", SIGNATURE, ...)
  local shape, order, place = given.data.shape, {}, 1
  local sources, is_moved = resolve(given.source, shape)
  local destinations = resolve(given.destination, shape)
  if #sources ~= #destinations then
    errors.raise("moveaxis: expected a destination for each of %d axes, got %d", #sources, #destinations)
  end
  for i, axis in ipairs(sources) do order[destinations[i] + 1] = axis end
  for axis = 0, #shape - 1 do
    while order[place] do place = place + 1 end
    if not is_moved[axis] then order[place] = axis end
  end
  return core.operators.transpose(given.data, { axes = order })
end
