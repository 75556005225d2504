-- A network's layers in a table, with their shapes, parameters and FLOPs. It is traced, not run.
local Block = require "mx.nn.block"
local Object = require "mx.internal.class"
local Parameter = require "mx.nn.parameter"
local autograd = require "mx.autograd"
local core = require "mx.core"
local defer = require "mx.internal.defer"
local errors = require "mx.internal.errors"
local layers = require "mx.viz.layers"
local terminal = require "mx.internal.terminal"
local tree = require "mx.internal.tree"

---@class mx.LayerSummary
---@field name string
---@field type string The class or the operator.
---@field depth integer 0 outside all containers.
---@field shapes integer[][] Of the outputs.
---@field params integer Its own. A shared parameter counts where it is first used.
---@field flops number Its own: two for each multiply-add in products, convolutions, attention and recurrent layers.

---@class mx.Summary: mx.Object
---@field layers mx.LayerSummary[] In the order in which they run.
---@field params integer In all, running statistics and frozen ones included.
---@field trainable_params integer
---@field flops number Of one forward pass, for the whole batch.
---@overload fun(net: any, ...: any): mx.Summary
local Summary = Object:extend "Summary"

local function size_of(shape)
  local size = shape and 1 or 0
  for _, length in ipairs(shape or {}) do size = size * math.max(length, 0) end
  return size
end

function Summary:_add_layer(name, kind, depth)
  local layer = { name = name, type = kind, depth = depth, shapes = {}, params = 0, flops = 0 }
  self.layers[#self.layers + 1] = layer
  return layer
end

function Summary:_add_params(layer, shape, is_trainable)
  local size = size_of(shape)
  layer.params, self.params = layer.params + size, self.params + size
  self.trainable_params = self.trainable_params + (is_trainable and size or 0)
end

function Summary:_add_flops(layer, flops) layer.flops, self.flops = layer.flops + flops, self.flops + flops end

function Summary:_read_symbol(symbol, shapes)
  -- MXNet's print_summary takes them as its option `shape`.
  if type(shapes) == "table" and type(shapes.shape) == "table" and shapes.shape[1] == nil then shapes = shapes.shape end
  local nodes, roles, flat = layers.of("summary", symbol, shapes or {})
  local is_read, is_counted = {}, {}
  for _, node in ipairs(nodes) do
    for _, input in ipairs(node.inputs) do is_read[input] = true end
  end
  for _, head in ipairs(flat:heads()) do is_read[nodes[head.node].outputs[head.output]] = true end
  for number, node in ipairs(nodes) do
    if node.op ~= "null" or roles[number] == "input" then
      local layer = self:_add_layer(node.name, node.op == "null" and "input" or node.op, 0)
      for _, output in ipairs(node.outputs) do
        if is_read[output] then layer.shapes[#layer.shapes + 1] = output.shape end
      end
      for _, input in ipairs(node.inputs) do
        local role = not is_counted[input] and roles[input.node]
        if role == "weight" or role == "state" then self:_add_params(layer, input.shape, role == "weight") end
        is_counted[input] = true
      end
      self:_add_flops(layer, (core.count_flops(flat, number, number)))
    end
  end
end

local function stand_in(input, ctx)
  local is_shape = type(input) == "table" and math.type(input[1]) ~= nil
  local array = is_shape and core.empty("summary", input, "float32", ctx) or input
  return core.is_array(array) and core.trace_argument(array) or input
end

function Summary:_read_block(net, ...)
  if ... == nil then errors.raise("summary: expected an input for the block: an array, or a shape such as {1, 784}") end
  local names, own_parameters, owners, ctx = { [net] = net.__name }, { [net] = {} }, { net }, nil
  net:_each_member(function(name, member, depth)
    if Parameter:has_instance(member) then
      table.insert(own_parameters[owners[depth]], member)
      ctx = ctx or member:_context() or nil
    else
      names[member], own_parameters[member], owners[depth + 1] = names[member] or name, {}, member
    end
  end)

  local open, is_counted, next_node = {}, {}, 1
  local function settle_flops()
    local flops, last = core.count_flops(nil, next_node)
    if open[1] then self:_add_flops(open[#open], flops) end
    next_node = last + 1
  end
  local function count_parameters(layer, parameters)
    for _, parameter in pairs(parameters) do
      if not is_counted[parameter] then self:_add_params(layer, parameter.value_shape, parameter.grad_req ~= "null") end
      is_counted[parameter] = true
    end
  end
  local function watched(forward, block, ...)
    settle_flops()
    local layer = self:_add_layer(names[block], block.__name, #open)
    open[#open + 1] = layer
    local results = table.pack(forward(block, ...))
    settle_flops()
    open[#open] = nil
    tree.map({ table.unpack(results, 1, results.n) }, function(value)
      layer.shapes[#layer.shapes + 1] = core.is_array(value) and value.shape or nil
    end)
    count_parameters(layer, own_parameters[block])
    return table.unpack(results, 1, results.n)
  end

  local fields = {} -- What each block had of its own, to be put back.
  local _ <close> = defer(function()
    for block, own in pairs(fields) do
      rawset(block, "forward", own[1])
      rawset(block, "_last_inputs", own[2])
    end
  end)
  for block in pairs(names) do
    local forward = block.forward
    fields[block] = { rawget(block, "forward"), rawget(block, "_last_inputs") }
    rawset(block, "forward", function(...) return watched(forward, ...) end)
  end
  local inputs = table.pack(...)
  local _ <close> = autograd.pause()
  local recorder <close> = core.new_trace()
  core.under(recorder, function()
    for i = 1, inputs.n do inputs[i] = stand_in(inputs[i], ctx) end
    net(table.unpack(inputs, 1, inputs.n))
  end)
  count_parameters(self.layers[1], net:collect_params()) -- Those of blocks that were not called.
end

function Summary:init(net, ...)
  self.layers, self.params, self.trainable_params, self.flops = {}, 0, 0, 0
  if Block:has_instance(net) then return self:_read_block(net, ...) end
  if core.symbols.is_symbol(net) then return self:_read_symbol(net, ...) end
  errors.raise("summary: expected a block or a symbol, got %s", errors.show(net))
end

function Summary:__tostring()
  local function figure(count) return count > 0 and terminal.grouped(count) or "" end
  local rows = { { "layer", "type", "output", "parameters", "FLOPs" } }
  for i, layer in ipairs(self.layers) do
    local shapes = {}
    for k, shape in ipairs(layer.shapes) do shapes[k] = k <= 3 and errors.shape(shape) or k == 4 and "..." or nil end
    local name = ("  "):rep(layer.depth) .. terminal.printable(layer.name)
    local kind, output = terminal.printable(layer.type), table.concat(shapes, " ")
    rows[i + 1] = { name, kind, output, figure(layer.params), figure(layer.flops) }
  end
  rows[#rows + 1] = { "total", "", "", terminal.grouped(self.params), terminal.grouped(self.flops) }
  if self.trainable_params < self.params then
    rows[#rows + 1] = { "trainable", "", "", terminal.grouped(self.trainable_params) }
  end
  local lines = terminal.columns(rows, "lllrr")
  local rule = terminal.paint("dim", ("-"):rep(terminal.length(lines[1])))
  table.insert(lines, #self.layers + 2, rule)
  lines[1] = terminal.paint("bold", lines[1]) .. "\n" .. rule
  return table.concat(lines, "\n")
end

return Summary
