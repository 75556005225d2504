-- Keeps an imported model's lengths free while it is traced for export.
--
-- A trace would freeze every number that the model has read from a shape. So each element of a Shape node's result gets
-- a tag, which stands for one axis of one array, and nodes that only move elements are run on the tags as well. A
-- Reshape, Expand or Slice by tagged numbers is then restated with operators that take their lengths from arrays. Any
-- other use makes the traces at two lengths differ, or is reported as a decision. Either way, the exporter will not
-- call that length free.
local core = require "mx.core"
local decisions = require "mx.internal.decisions"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

---@class mx.onnx.Lengths
---@field sources {array: mx.NDArray, axis: integer}[] By tag.
---@field tags table<mx.NDArray, mx.NDArray|false> Of a known value that depends on a shape; 0 where it is no length.
local Lengths = {}
Lengths.__index = Lengths

---@return mx.onnx.Lengths
function Lengths.new() return setmetatable({ sources = {}, tags = {} }, Lengths) end

local FIRST = { true }
local ALL = setmetatable({}, { __index = function() return true end })

-- The inputs whose elements an operator only moves.
local MOVED = {
  Concat = ALL,
  Gather = FIRST,
  Reshape = FIRST,
  Slice = FIRST,
  Split = FIRST,
  Squeeze = FIRST,
  Unsqueeze = FIRST,
  Where = { false, true, true },
}

-- These make no decision: a length that reaches their results shows there, where the traces can be compared.
local IS_SMOOTH = tables.set "Add ConstantOfShape Expand Mul Neg Range Sub Transpose"
local INT64 = 7
local ENDLESS = (1 << 31) - 1 -- Exporters end a slice here, or later, to mean that it has no end.

local function note_decision(node, operand) decisions.note(node, ("the node '%s'"):format(node.name), operand) end

local function tag_shape(self, node, x, result)
  local tags, first = {}, node:peek "start" or 0
  first = math.max(first < 0 and first + x.ndim or first, 0)
  for i = 1, result.size do
    table.insert(self.sources, { array = x, axis = first + i - 1 })
    tags[i] = #self.sources
  end
  return known.array(tags, "int64")
end

local function move_tags(self, step, inputs)
  local moved, given = MOVED[step.node.op], {}
  for i = 1, #step.node.inputs do
    if moved[i] and inputs[i] and inputs[i].dtype ~= "int64" then return {} end
    given[i] = moved[i] and inputs[i] and (self.tags[inputs[i]] or nd.zeros_like(inputs[i])) or inputs[i]
  end
  return { step.run(table.unpack(given, 1, #step.node.inputs)) }
end

---PyTorch's `expand` looks for -1 in a shape, which no length is.
local function seeks_minus_one(node, inputs)
  return node.op == "Equal" and inputs[2].size > 0 and inputs[2].dtype == "int64" and inputs[2]:max():item() == -1
end

---Notes what the results of a known node depend on. Call it with kernels running at once.
---@param step mx.onnx.Step
---@param inputs table
---@param results table
function Lengths:follow(step, inputs, results)
  local node, depends, tags = step.node, step.node.reads_only_shapes, {}
  for i = 1, #node.inputs do depends = depends or self.tags[inputs[i]] ~= nil end
  if not depends or seeks_minus_one(node, inputs) then return end
  if node.op == "Shape" and not known.has(inputs[1]) then
    tags[1] = tag_shape(self, node, inputs[1], results[1])
  elseif node.op == "Cast" and node:peek "to" == INT64 and inputs[1].dtype == "int64" then
    tags[1] = self.tags[inputs[1]]
  elseif MOVED[node.op] then
    tags = move_tags(self, step, inputs)
  elseif not (IS_SMOOTH[node.op] or node.reads_only_shapes) then
    for i = 1, #node.inputs do
      if self.tags[inputs[i]] ~= nil then
        note_decision(node, core.checksum(inputs[i]))
      end
    end
  end
  for i = 1, #node.outputs do
    if results[i] then self.tags[results[i]] = tags[i] or false end
  end
end

---@return {array: mx.NDArray, axis: integer}[] sources By position, with gaps.
local function sources_of(self, x)
  local tags, sources = self.tags[x], {}
  for i, tag in ipairs(tags and known.list(known.mark(tags)) or {}) do sources[i] = self.sources[tag] end
  return sources
end

-- Each gives `y` again from the node's inputs, by operators that name no length, or else nil.
local RESTATE = {}

---With MXNet's codes: 0 for the leading lengths that stay, and -1 for the first that does not.
function RESTATE.Reshape(self, y, x, shape)
  if y.ndim == 0 or y.size == 0 or known.has(x) then return nil end
  local given, sources, codes, kept = known.list(shape), sources_of(self, shape), { table.unpack(y.shape) }, 0
  for axis = 1, y.ndim do
    if codes[axis] ~= x.shape[axis] or not (axis == 1 or sources[axis] or given[axis] <= 0) then break end
    codes[axis], kept = 0, axis
  end
  local inferred = kept + 1
  for axis = y.ndim, kept + 1, -1 do inferred = (given[axis] == -1 or sources[axis]) and axis or inferred end
  codes[inferred] = codes[inferred] and -1
  return nd.reshape(x, { shape = codes })
end

function RESTATE.Flatten(_, y, x)
  if x.ndim == 0 or y.size == 0 or known.has(x) then return nil end
  return nd.reshape(x, { shape = #y == #x and { 0, -1 } or { -1, y.shape[2] } })
end

function RESTATE.Expand(self, y, x, shape)
  local sources, offset, fixed = sources_of(self, shape), y.ndim - shape.size, {}
  if not next(sources) or y.size == 0 or known.has(x) and y.ndim < 2 then return nil end
  for _ = x.ndim + 1, y.ndim do x = x:expand_dims(0) end
  for axis = 1, y.ndim do
    local source = x.shape[axis] == 1 and sources[axis - offset]
    if source then x = nd.broadcast_like(x, source.array, { lhs_axes = { axis - 1 }, rhs_axes = { source.axis } }) end
    fixed[axis] = not source and x.shape[axis] ~= y.shape[axis] and y.shape[axis] or 0
  end
  return math.max(table.unpack(fixed)) > 0 and nd.broadcast_to(x, { shape = fixed }) or x
end

---A table of positions, cut to the length of a sequence.
function RESTATE.Slice(self, y, x, starts, ends, axes, steps)
  local source = ends and ends.size == 1 and sources_of(self, ends)[1]
  if not (source and axes and x.ndim > 1) then return nil end
  if known.number(starts) ~= 0 or (known.number(steps) or 1) ~= 1 then return nil end
  local axis = known.number(axes) % x.ndim
  if axis ~= source.axis or y.shape[axis + 1] ~= known.number(ends) then return nil end
  return nd.slice_like(x, source.array, { axes = { axis } })
end

---A slice such as `x[:, :512]` stops at the end of a short input, and so cuts nothing in the traces.
local function note_clamping(node, inputs, result)
  local axes = known.list(inputs[4]) or node:peek "axes" or {}
  for i, stop in ipairs(known.list(inputs[3]) or node:peek "ends") do
    if stop > 0 and stop < ENDLESS then note_decision(node, result.shape[(axes[i] or i - 1) % result.ndim + 1]) end
  end
end

---@param node mx.onnx.Node
---@param inputs table
---@param result mx.NDArray What the node has given.
---@param ctx mx.Context
---@return mx.NDArray? result The same values from operators that name no length, if there are such.
function Lengths:restate(node, inputs, result, ctx)
  if node.op == "Slice" and self.tags[inputs[3] or false] == nil then note_clamping(node, inputs, result) end
  local restate = not node.importer and RESTATE[node.op]
  return restate and restate(self, result, known.on(inputs[1], ctx), table.unpack(inputs, 2, #node.inputs)) or nil
end

return Lengths
