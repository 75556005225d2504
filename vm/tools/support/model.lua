-- A saved model, ready for inference. MXNet's files do not say what shapes it takes, so this also works those out.
local checkpoint = require "vm.tools.support.checkpoint"
local errors = require "mx.internal.errors"
local layers = require "mx.viz.layers"
local model_file = require "mx.graph.model_file"
local mx = require "mx"
local tables = require "mx.internal.tables"
local weights = require "mx.io.weights"
local words = require "vm.tools.support.words"

---@class tools.Model
---@field graph_file string
---@field weights_file string?
---@field saved mx.Symbol
---@field symbol mx.Symbol Without its losses.
---@field arrays table<string, mx.NDArray> By plain name; none without a file of weights.
---@field inputs string[] The variables of `symbol` that are neither in that file nor named like weights.
---@field listed mx.ListedInput[] Those of them that the graph describes, as an .mxlua file's does.
---@field outputs string[]
---@field missing string[] Those that are named like weights, and are not in it.
---@field net mx.onnx.Model? Only an ONNX model has one.
---@field sample_shape integer[]? One that its only input is known to take.
local Model = {}
Model.__index = Model

Model.EPOCH = { "epoch", "", "which weights to take; the latest by default", value = "N" }
Model.LAYER = { "layer", "", "end the graph at this node or output", value = "NAME" }

---@param flags table
---@return integer?
function Model.epoch_of(flags)
  if flags.epoch == "" then return nil end
  return flags.epoch:find "^%d+$" and math.tointeger(tonumber(flags.epoch))
      or words.refuse("--epoch expects an integer of 0 or more, got %s", errors.show(flags.epoch))
end

local function cut(symbol, layer)
  local internals = symbol:get_internals()
  for _, name in ipairs(internals:list_outputs()) do
    if name == layer .. "_output" then layer = name end
  end
  return internals:get(layer)
end

---@param graph_file string
---@param weights_file string?
---@param saved mx.Symbol
---@param arrays table<string, mx.NDArray>
---@return tools.Model
function Model.new(graph_file, weights_file, saved, arrays)
  local self = setmetatable({ graph_file = graph_file, weights_file = weights_file, inputs = {}, missing = {} }, Model)
  self.saved, self.arrays = saved, weights.by_name(("'%s'"):format(weights_file), arrays)
  self.symbol = mx.model.predictions(self.saved, self.arrays)
  self.listed, self.outputs = model_file.inputs_of(self.symbol), self.symbol:list_outputs()
  for i, input in ipairs(self.listed) do self.inputs[i] = input.name end
  local is_listed, nodes, roles = tables.set(self.inputs), layers.of("open", self.symbol)
  for number, node in ipairs(nodes) do
    if node.op == "null" and not (self.arrays[node.name] or is_listed[node.name]) then
      table.insert((roles[number] == "input" or roles[number] == "label") and self.inputs or self.missing, node.name)
    end
  end
  for _, input in ipairs(self.symbol:list_arguments()) do
    if input == "data" and not self.inputs[1] then self.inputs[1], self.arrays.data = input, nil end
  end
  return self
end

---@param name string
---@param flags table With `epoch`, and maybe `layer`.
---@return tools.Model model That of an ONNX file has no symbol; `as_graph` gives one that has.
function Model.open(name, flags)
  local graph_file, weights_file = checkpoint.find(name, Model.epoch_of(flags))
  if not graph_file then errors.raise("there is no graph, such as PREFIX-symbol.json, beside '%s'", weights_file) end
  ---@cast graph_file -nil
  if checkpoint.is_onnx(graph_file) then return require "vm.tools.support.onnx".open(graph_file, flags) end
  local saved, arrays = model_file.load(graph_file, graph_file == weights_file)
  if (flags.layer or "") ~= "" then saved = cut(saved, flags.layer) end
  return Model.new(graph_file, weights_file, saved, arrays or weights_file and mx.nd.load(weights_file) or {})
end

---@param text string Of --shape, at which a model that is no graph is traced.
---@return tools.Model
function Model:as_graph(text) return self end -- luacheck: no unused args

---@param names string[]
---@return string
function Model.list(names)
  local shown = table.concat(names, ", ", 1, math.min(#names, 5))
  return #names > 5 and ("%s and %d more"):format(shown, #names - 5) or shown
end

function Model:require_weights()
  if not self.weights_file then
    errors.raise("there are no weights, such as PREFIX-0000.params, beside '%s'", self.graph_file)
  elseif self.missing[1] then
    errors.raise("'%s' lacks what '%s' needs: %s", self.weights_file, self.graph_file, Model.list(self.missing))
  end
end

---@param field "shape"|"dtype"
---@param given table<string, any>
---@return table<string, any> known The same, and that field of each weight.
function Model:with_weights(field, given)
  local known = {}
  for _, name in ipairs(self.symbol:list_inputs()) do
    known[name] = given[name] or self.arrays[name] and self.arrays[name][field]
  end
  return known
end

---@param shapes table<string, integer[]>
---@return integer[][]? output_shapes Nil if the model does not take these.
---@return string? problem
function Model:try(shapes)
  local succeeded, problem, outputs = pcall(self.symbol.infer_shape, self.symbol, self:with_weights("shape", shapes))
  if succeeded then return outputs end
  return nil, (tostring(problem):gsub("^.-infer_shape: ", ""))
end

local USUAL_SIDES, LONGEST = { 224, 32, 28, 112, 128, 299, 300, 512 }, 640

---A classifier shrinks the images that it is meant for to a few pixels. One that leaves many is meant for smaller ones.
function Model:_is_for_smaller_images(shapes)
  local _, internals = self.symbol:get_internals():infer_shape(self:with_weights("shape", shapes))
  local narrowest = math.huge
  for i, name in ipairs(self.symbol:get_internals():list_outputs()) do
    local side = not self.arrays[name] and internals[i][4] or 1
    if side > 1 then narrowest = math.min(narrowest, side) end
  end
  return narrowest >= 28 and narrowest < shapes[self.inputs[1]][4] and #internals[#internals] == 2
end

---The first square image that the weights fit: of a usual size, or else the smallest.
---@param name string
---@param others table<string, integer[]> The shapes of the other inputs.
---@return integer[]? shape
function Model:guess_image(name, others)
  local shapes, large = setmetatable({}, { __index = others }), nil
  for i = 1, #USUAL_SIDES + LONGEST do
    local side = USUAL_SIDES[i] or i - #USUAL_SIDES
    for _, channels in ipairs { 3, 1 } do
      shapes[name] = { 1, channels, side, side }
      if self:try(shapes) then
        if i > 1 or self.inputs[2] or not self:_is_for_smaller_images(shapes) then return shapes[name] end
        large = shapes[name]
      end
    end
    if large and i > 1 then return large end
  end
end

---@return integer[]? shape The one that was saved with the graph, for a batch of one.
function Model:_saved_shape(name)
  local text, shape = (self.symbol:attr_dict()[name] or {}).__shape__, {}
  for length in (text or ""):gmatch "%-?%d+" do shape[#shape + 1] = shape[1] and tonumber(length) or 1 end
  return shape[1] and self:try { [name] = shape } and shape or nil
end

---@return integer[]? shape Of one sample of the only input: what the graph says, or else what the weights fit.
function Model:guess_shape()
  local name = self.inputs[1]
  local shape = self.sample_shape or self:_saved_shape(name)
  if shape then return shape end
  if self.missing[1] then
    return self.symbol:tojson():find '"op": *"Convolution' and self:guess_image(name, {}) or nil
  end
  local function row_of(width)
    local outputs = self:try { [name] = { 1, width } }
    return outputs and outputs[1][1] == 1 and { 1, width } or nil
  end
  for _, variable in ipairs(self.symbol:list_arguments()) do
    local weight = self.arrays[variable]
    shape = shape or weight and weight.ndim == 2 and row_of(weight.shape[2]) or nil
  end
  shape = shape or self:guess_image(name, {})
  for width = 1, LONGEST do shape = shape or row_of(width) end
  return shape
end

---@param names string[] Those that may be given a shape.
function Model:_read_shapes(text, names, may_be_free)
  local shapes, position, is_known = {}, 0, tables.set(names)
  for item in text:gsub(",%s+", ","):gmatch "[^%s;]+" do
    position = position + 1
    local name = item:match "^(.*)=" or self.inputs[position]
    if not is_known[name] then
      words.refuse("--shape has %s, but the inputs are %s", errors.show(item), Model.list(self.inputs))
    end
    shapes[name] = words.lengths("--shape", item:match "[^=]*$", may_be_free)
  end
  return shapes
end

---@param text string Of --shape: "1,3,224,224", or "ids=1,128 mask=1,128".
---@param may_be_free? boolean
---@return table<string, integer[]>? shapes Nil if there is no text and no guess.
---@return boolean is_guess
function Model:input_shapes(text, may_be_free)
  if text == "" then
    local examples = model_file.shapes_of(self.listed, 0)
    if examples then return examples, false end
    local shape = #self.inputs == 1 and self:guess_shape()
    return shape and { [self.inputs[1]] = shape } or nil, true
  end
  return self:_read_shapes(text, self.symbol:list_inputs(), may_be_free), false
end

---Like `input_shapes`, but there must be some, and a guess is announced.
---@param text string
---@param may_be_free? boolean
---@return table<string, integer[]> shapes, boolean is_guess
function Model:require_shapes(text, may_be_free)
  local shapes, is_guess = self:input_shapes(text, may_be_free)
  if not shapes then
    local example = self.inputs[2] and ("'%s=1,128 %s=1,128'"):format(table.unpack(self.inputs, 1, 2)) or "1,3,224,224"
    local inputs = Model.list(self.inputs)
    words.refuse("the files do not give the shape of %s; add, for example, --shape %s", inputs, example)
  elseif is_guess then
    local name = self.inputs[1]
    io.stderr:write(("taking '%s' to be %s; --shape sets it\n"):format(name, errors.shape(shapes[name])))
  end ---@cast shapes -nil
  return shapes, is_guess
end

---@param shapes table<string, integer[]>
---@param ctx mx.Context
---@return mx.Executor executor Whose inputs are zeros. It shares the weights, which move to `ctx`.
function Model:bind(shapes, ctx)
  local outputs, problem = self:try(shapes)
  if not outputs then errors.raise("%s", problem) end
  for _, name in ipairs(self.symbol:list_inputs()) do
    self.arrays[name] = self.arrays[name] and self.arrays[name]:as_in_context(ctx)
  end
  return require("mx.graph.bind").bind_model(self.symbol, ctx, shapes, self.arrays)
end

return Model
