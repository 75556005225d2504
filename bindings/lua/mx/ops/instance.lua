-- Makes the runtime's descriptor for a CustomOpProp. bindings/c/graphs/custom_hooks.c calls its functions.
local CustomOp = require("mx.ops.classes").CustomOp
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

---@class mx.CustomNames
---@field arguments string[]
---@field auxiliary_states string[]
---@field outputs string[]
---@field hidden_outputs string[]

local instance = {}

local joined = tables.join

---@param who string
---@param prop mx.CustomOpProp
---@param what string
---@return string[]
local function list(who, prop, what)
  local names = prop["list_" .. what](prop)
  names = type(names) == "string" and { names } or names
  for _, name in pairs(type(names) == "table" and names or { false }) do
    if type(name) ~= "string" then errors.raise("%s: expected '%s' to be a list of names", who, what) end
  end
  return joined(names)
end

---@param who string
---@param prop mx.CustomOpProp
---@return mx.CustomNames
function instance.names(who, prop)
  local names = {}
  for _, what in ipairs { "arguments", "auxiliary_states", "outputs", "hidden_outputs" } do
    names[what] = list(who, prop, what)
  end
  return names
end

---Lays out what a hook returned as the arguments, the states and the outputs. A list alone is the outputs'.
---@param hook string
---@param names mx.CustomNames
---@return any[]
local function arrange_types(hook, names, inputs, outputs, states)
  if outputs == nil then inputs, outputs = nil, inputs end
  local is_single = type(outputs) == "string" or type(outputs) == "table" and type(outputs[1]) == "number"
  local counts = { #names.arguments, #names.auxiliary_states, #names.outputs + #names.hidden_outputs }
  local all, first = {}, 1
  for i, given in ipairs { inputs or {}, states or {}, is_single and { outputs } or outputs or false } do
    if type(given) ~= "table" or #given > counts[i] then
      errors.raise("%s: expected it to return a list for the %d %s, got %s", hook, counts[i],
        ({ "arguments", "auxiliary states", "outputs" })[i], errors.show(given))
    end
    table.move(given, 1, counts[i], first, all)
    first = first + counts[i]
  end
  return all
end

---An unknown shape is a plain `{}`, and stays unknown if that very table comes back.
---@param prop mx.CustomOpProp
---@param names mx.CustomNames
---@param shapes (integer[]|false)[]
---@return (integer[]|false)[]
local function infer_shape(prop, names, shapes)
  local is_unknown = {}
  for i, shape in ipairs(shapes) do
    shapes[i] = shape or {}
    is_unknown[shapes[i]] = not shape
  end
  local all = arrange_types("infer_shape", names, prop:infer_shape(shapes))
  for i, shape in pairs(all) do all[i] = not (is_unknown[shape] and #shape == 0) and shape end
  return all
end

---@return table list The values, or the one list that they are.
local function as_list(first, ...) return type(first) == "table" and first or { first, ... } end

---Takes what a hook returned, or put in its list, in place of the arrays that it was given.
---@param what string
---@param names string[]
---@param expected (mx.NDArray|false)[] Replaced with the results.
---@param arrays any[] The list that the hook had.
---@param returned any[]
local function collect(what, names, expected, arrays, returned)
  for i, like in ipairs(expected) do
    local result = returned[i] or arrays[i]
    if like and not core.is_array(result) then
      errors.raise("expected %s '%s' to be an array, got %s", what, names[i], errors.show(result))
    elseif like and result.shape ~= like.shape then
      errors.raise("expected %s '%s' to have shape %s, got %s", what, names[i], errors.shape(like.shape),
        errors.shape(result.shape))
    end
    expected[i] = like and result
  end
end

---@param prop mx.CustomOpProp
---@param in_data mx.NDArray[]
---@return mx.CustomOp
local function create_operator(prop, in_data)
  local shapes, dtypes = {}, {}
  for i, array in ipairs(in_data) do shapes[i], dtypes[i] = array.shape, array.dtype end
  local operator = prop:create_operator(core.cpu(), shapes, dtypes)
  if type(operator) ~= "table" then
    return errors.raise("expected create_operator to return a CustomOp, got %s", errors.show(operator))
  end
  if not getmetatable(operator) then setmetatable(operator, CustomOp) end
  if type(prop.workspace) == "function" then
    operator.workspace = nd.zeros(prop:workspace(shapes), { dtype = dtypes[1] })
  end
  return operator
end

---@param prop mx.CustomOpProp
---@param names mx.CustomNames
---@return function
local function forward_of(prop, names)
  local output_names = joined(names.outputs, names.hidden_outputs)
  return function(operator, is_train, results, states, in_data)
    core.swap_mode(false, is_train)
    operator = operator or create_operator(prop, in_data)
    local req, out_data, aux = {}, joined(results), joined(states)
    for i in ipairs(results) do req[i] = "write" end
    collect("output", output_names, results, out_data, as_list(operator:forward(is_train, req, in_data, out_data, aux)))
    collect("state", names.auxiliary_states, states, aux, {})
    return operator
  end
end

---@param names mx.CustomNames
---@return function
local function backward_of(names)
  return function(operator, is_train, results, states, in_data, out_data, out_grad)
    core.swap_mode(false, is_train)
    local req, in_grad, aux = {}, {}, joined(states)
    for i, result in ipairs(results) do
      req[i] = result and "write" or "null"
      in_grad[i] = result or in_data[i] and nd.zeros_like(in_data[i]) or nd.zeros { 1 }
    end
    local returned = as_list(operator:backward(req, out_grad, in_data, out_data, in_grad, aux))
    collect("the gradient of", names.arguments, results, in_grad, returned)
    collect("state", names.auxiliary_states, states, aux, {})
  end
end

---@param names string[]
---@param is_chosen table<string, boolean>
---@return integer bits One for each of the first 32 names.
local function bits_of(names, is_chosen)
  local bits = 0
  for i, name in ipairs(names) do bits = bits | (is_chosen[name] and i <= 32 and 1 << i - 1 or 0) end
  return bits
end

---Backward depends on an argument or an output by its name, on an output's gradient as NAME_grad, or on a whole list.
---@param who string
---@param prop mx.CustomOpProp
---@param names mx.CustomNames
---@param made table Gets the three masks.
local function find_unread(who, prop, names, made)
  local lists = { in_data = names.arguments, out_data = joined(names.outputs, names.hidden_outputs), out_grad = {} }
  for i, name in ipairs(names.outputs) do lists.out_grad[i] = name .. "_grad" end
  local known, is_unread = joined(lists.in_data, lists.out_data, lists.out_grad), {}
  for _, name in ipairs(known) do is_unread[name] = true end
  local declared = prop:declare_backward_dependency(joined(lists.out_grad), joined(lists.in_data),
    joined(lists.out_data))
  for _, item in pairs(tables.as_list(declared)) do
    for _, name in ipairs(type(item) == "table" and item or is_unread[item] == nil and lists[item] or { item }) do
      if is_unread[name] == nil then
        errors.raise("%s: backward cannot depend on %s%s", who, errors.show(name), errors.hint(name, known))
      end
      is_unread[name] = false
    end
  end
  for what, members in pairs(lists) do made["unread_" .. what] = bits_of(members, is_unread) end
end

---@param who string
---@param prop mx.CustomOpProp
---@param names mx.CustomNames
---@return integer bits
local function find_in_place(who, prop, names)
  local is_argument, is_chosen = {}, {}
  for _, name in ipairs(names.arguments) do is_argument[name] = true end
  for _, name in ipairs(list(who, prop, "in_place")) do
    is_chosen[name] = is_argument[name]
        or errors.raise("%s: in_place names no argument '%s'%s", who, name, errors.hint(name, names.arguments))
  end
  return bits_of(names.arguments, is_chosen)
end

---Calls the rule on symbols, and keeps what it composes.
---@param who string
---@param prop mx.CustomOpProp
---@param names mx.CustomNames
---@param made table Gets the graph, and where its variables and its heads belong.
local function describe_gradient(who, prop, names, made)
  local subgraph, sym = require "mx.graph.subgraph", require "mx.sym"
  local _ <close> = require("mx.name").NameManager()
  local function variables(members)
    local symbols = {}
    for i, name in ipairs(members) do symbols[i] = sym.var(name) end
    return symbols
  end
  local in_data, aux = variables(names.arguments), variables(names.auxiliary_states)
  local out_data, out_grad = variables(joined(names.outputs, names.hidden_outputs)), variables(names.outputs)
  local places = subgraph.places(joined(in_data, aux, out_data, out_grad))
  local mark, heads = core.subgraphs.mark(), {}
  local gradients = as_list(prop:gradient(out_grad, in_data, out_data, aux))
  made.targets, made.sources = {}, {}
  for i = 1, #names.arguments do
    if gradients[i] then heads[#heads + 1], made.targets[#heads + 1] = gradients[i], i end
  end
  local inputs
  made.gradient, inputs = subgraph.cut(who .. ": gradient", subgraph.leaves(who .. ": gradient", heads), mark)
  for i, input in ipairs(inputs) do
    made.sources[i] = places[core.subgraphs.identity(input)]
        or errors.raise("%s: gradient may use only the symbols that it is given, and not '%s'", who, input.name)
  end
end

---@param name string
---@param prop mx.CustomOpProp
---@param attributes string[] Names and values in turn.
---@param has_backward boolean
---@return userdata descriptor
---@return mx.CustomNames
function instance.create(name, prop, attributes, has_backward)
  local names = instance.names(name, prop)
  local made = {
    name = name,
    attributes = attributes,
    in_place = find_in_place(name, prop, names),
    infer_shape = function(shapes) return infer_shape(prop, names, shapes) end,
    infer_type = function(dtypes) return arrange_types("infer_type", names, prop:infer_type(dtypes)) end,
    forward = forward_of(prop, names),
    backward = has_backward and backward_of(names) or nil,
  }
  for what, members in pairs(names) do made[what] = members end
  find_unread(name, prop, names, made)
  if type(prop.gradient) == "function" then describe_gradient(name, prop, names, made) end
  return core.custom.create(made), names
end

return instance
