-- Converters for operators that move elements or make them from a shape. Inference has resolved every reshape code.
local converters = {} ---@type table<string, mx.onnx.Converter>

for name in ("Reshape _np_reshape _np_squeeze _npx_reshape expand_dims reshape_like squeeze"):gmatch "%S+" do
  converters[name] = function(g, _, x) return g:reshape(x, g.shape) end
end

function converters.Flatten(g, _, x) return #x.shape > 2 and g:Flatten(x) or g:reshape(x, g.shape) end

local function broadcast(g, _, x)
  local stretched = {}
  for axis, length in ipairs(g.shape) do stretched[axis] = length == x.shape[axis] and 1 or length end
  local expanded = g:Expand(x, stretched)
  expanded.unexpanded = x
  return expanded
end

converters.broadcast_to, converters.broadcast_axis, converters.broadcast_like = broadcast, broadcast, broadcast

for name in ("_npi_ones _npi_zeros _ones _zeros _zeros_without_dtype ones_like zeros_like"):gmatch "%S+" do
  converters[name] = function(g) return g:full(name:find "ones" and 1 or 0, g.shape) end
end

function converters._full(g, a) return g:full(a.value, g.shape) end

local function progression(g, a, count)
  local steps = a["repeat"] > 1 and g:range(count) / a["repeat"] or g:range(count)
  local is_whole = not g.dtype:find "float" and math.tointeger(a.start) and math.tointeger(a.step)
  local values = g:cast(steps, is_whole and "int64" or "float64")
  if a.step ~= 1 then values = values * a.step end
  return a.start ~= 0 and values + a.start or values
end

---Without a stop, the start is taken for it.
function converters._arange(g, a)
  if not (a.stop or a.infer_range) then
    a.start = 0
  elseif a.free and a.free.start then
    g:refuse "`forward` puts a free length into its 'start'"
  end
  return progression(g, a, g.shape[1])
end

function converters._contrib_arange_like(g, a, x)
  return a.axis and progression(g, a, g.shape[1]) or g:reshape(progression(g, a, g:Size(x)), g.shape)
end

function converters.shape_array(g, _, x) return g:Shape(x) end

function converters.size_array(g, _, x) return g:reshape(g:Size(x), g.shape) end

function converters.transpose(g, a, x)
  local order = {}
  for i = 1, #x.shape do order[i] = a.axes[i] and g:axis(x, a.axes[i]) or #x.shape - i end
  return order[2] and g:Transpose(x, { perm = order }) or x
end

function converters.SwapAxis(g, a, x)
  local order, first, second = {}, g:axis(x, a.dim1), g:axis(x, a.dim2)
  for i = 1, #x.shape do order[i] = i - 1 end
  order[first + 1], order[second + 1] = second, first
  return g:Transpose(x, { perm = order })
end

function converters.Concat(g, a, ...) return g:concat({ ... }, a.dim) end

converters._rnn_param_concat = converters.Concat

function converters.stack(g, a, ...)
  local parts = { ... }
  for i, x in ipairs(parts) do parts[i] = g:Unsqueeze(x, { a.axis }) end
  return g:concat(parts, a.axis)
end

local function squeezed(g, a, parts)
  for i, part in ipairs(a.squeeze_axis and parts or {}) do parts[i] = g:reshape(part, g.outputs[i].shape) end
  return table.unpack(parts)
end

function converters.SliceChannel(g, a, x)
  return squeezed(g, a, { g:Split(x, { axis = a.axis, outputs = #g.outputs }) })
end

function converters._split_v2(g, a, x)
  local parts = {}
  if a.sections > 0 then
    for i, output in ipairs(g.outputs) do parts[i] = a.squeeze_axis and 1 or output.shape[g:axis(x, a.axis) + 1] end
    return squeezed(g, a, { g:Split(x, parts, { axis = a.axis, outputs = a.sections }) })
  end
  for i, start in ipairs(a.indices) do
    parts[i] = g:Slice(x, { start }, { a.indices[i + 1] or math.maxinteger }, { a.axis })
  end
  return squeezed(g, a, parts)
end

local function slice(g, a, x)
  local starts, ends, axes, steps = {}, {}, {}, {}
  for i = 1, #a.begin do
    axes[i], steps[i] = i - 1, a.step[i] or 1
    starts[i] = a.begin[i] or steps[i] > 0 and 0 or -1
    ends[i] = a["end"][i] or steps[i] > 0 and math.maxinteger or math.mininteger
    if a.free and (steps[i] ~= 1 or starts[i] < 0) then g:refuse "a free 'end' needs a step of 1 from the front" end
  end
  if a.free then return g:Slice(x, starts, g:ints(g:part(g.shape, 1, #starts)) + g:ints(starts), axes) end
  return axes[1] and g:Slice(x, starts, ends, axes, steps) or x
end

converters.slice = slice

function converters.slice_axis(g, a, x)
  if a.free and a.begin < 0 then g:refuse "a free 'end' needs a 'begin' from the front" end
  local ends = a.free and g:ints { g.shape[g:axis(x, a.axis) + 1] } + a.begin or { a["end"] or math.maxinteger }
  return g:Slice(x, { a.begin }, ends, { a.axis })
end

function converters.slice_like(g, _, x)
  local starts, ends = {}, {}
  for axis, length in ipairs(g.shape) do
    starts[axis], ends[axis] = 0, length == x.shape[axis] and math.maxinteger or length
  end
  return g:Slice(x, starts, ends)
end

function converters.Crop(g, a, x)
  local size = g:ints(g:part(g.shape, 3))
  local starts = a.center_crop and (g:ints(g:part(x.shape, 3)) - size) / 2 or g:ints(a.offset)
  return g:Slice(x, starts, starts + size, { 2, 3 })
end

function converters.reverse(g, a, x)
  local minus_ones, ends = {}, {}
  for i in ipairs(a.axis) do minus_ones[i], ends[i] = -1, math.mininteger end
  return g:Slice(x, minus_ones, ends, a.axis, minus_ones)
end

---Slices the elements' positions, and scatters to those.
function converters._slice_assign(g, a, x, values)
  local places = g:Reshape(slice(g, a, g:reshape(g:range(g:Size(x)), x.shape)), { -1 })
  local updates = values and g:Reshape(values, { -1 }) or g:full(a.scalar, g:Shape(places))
  return g:reshape(g:ScatterElements(g:Reshape(x, { -1 }), places, updates), g.shape)
end

converters._slice_assign_scalar = converters._slice_assign

function converters.tile(g, a, x)
  local added, repeats = {}, {}
  for i = 1, #g.shape - #x.shape do added[i] = i - 1 end
  for i = 1, #g.shape do repeats[i] = a.reps[i - #g.shape + #a.reps] or 1 end
  return g:Tile(added[1] and g:Unsqueeze(x, added) or x, repeats)
end

converters["repeat"] = function(g, a, x)
  local position, stretched = a.axis and g:axis(x, a.axis) + 1 or #x.shape, { a.repeats }
  for i = 1, #x.shape - position do stretched[i + 1] = 1 end
  return g:reshape(g:Expand(g:Unsqueeze(x, { position }), stretched), g.shape)
end

function converters.Pad(g, a, x)
  local pads, rank = {}, #x.shape
  for axis = 1, rank do pads[axis], pads[rank + axis] = a.pad_width[2 * axis - 1], a.pad_width[2 * axis] end
  return g:Pad(x, pads, a.mode == "constant" and a.constant_value, { mode = a.mode })
end

---A diagonal is every so many elements of a flattened matrix.
function converters.diag(g, a, x)
  local rank, above, below = #x.shape, math.max(a.k, 0), math.max(-a.k, 0)
  local function places(length, width) return (g:range(length) + below) * (g:length(width) + 1) + (above - below) end
  if rank == 1 then
    local zeros = g:Reshape(g:full(0, g.shape), { -1 })
    return g:reshape(g:ScatterElements(zeros, places(x.shape[1], g.shape[2]), x), g.shape)
  end
  local rows, columns, order, shape = g:axis(x, a.axis1), g:axis(x, a.axis2), {}, {}
  for axis = 0, rank - 1 do
    if axis ~= rows and axis ~= columns then order[#order + 1], shape[#shape + 1] = axis, 0 end
  end
  order[rank - 1], order[rank], shape[rank - 1] = rows, columns, -1
  local flat = g:Reshape(g:Transpose(x, { perm = order }), shape)
  return g:Gather(flat, places(g.shape[#g.shape], x.shape[columns + 1]), { axis = -1 })
end

function converters.depth_to_space(g, a, x) return g:DepthToSpace(x, { blocksize = a.block_size }) end

function converters.space_to_depth(g, a, x) return g:SpaceToDepth(x, { blocksize = a.block_size }) end

return converters
