-- The three ways to make an executor.
local Executor = require "mx.executor"
local core = require "mx.core"
local errors = require "mx.errors"
local gradient = require "mx.graph.gradient"
local nd = require "mx.nd"
local options = require "mx.options"
local tables = require "mx.tables"
local variables = require "mx.symbol.variables"

local flatten = core.symbols.flatten

local binding = {}

---@class mx.ExecutorOptions
---@field grad_req? mx.GradReq "write" by default.
---@field group2ctx? table<string, mx.Context>
---@field shared_exec? mx.Executor Its intermediate memory is shared.
---@field mirror? mx.Mirror Compute values again for backward, instead of keeping them.
---@field reuse_memory? boolean False gives every intermediate value bytes of its own.
---@field passes? table<string, boolean>|boolean Optimising passes to switch off by name, or `false` for all.

---@class mx.BindOptions: mx.ExecutorOptions
---@field args_grad? table<string|integer, mx.NDArray>
---@field aux_states? table<string|integer, mx.NDArray>

---@class mx.SimpleBindOptions: mx.ExecutorOptions
---@field type_dict? table<string, mx.Dtype> What nothing decides is float32.
---@field stype_dict? table<string, mx.Stype> Gradients get the storage types that are inferred for them.
---@field shared_arg_names? string[] Arguments to take from `shared_exec`, with their gradients.
---@field shared_buffer? table<string, mx.NDArray> Memory for the other arguments, which is added to as needed.

local COMMON = { "grad_req", "group2ctx", "shared_exec", "mirror", "reuse_memory", "passes" }
local BIND = { "args_grad", "aux_states", table.unpack(COMMON) }
local RESHAPE = { "partial_shaping", "allow_up_sizing" }
local SIMPLE_BIND = { "type_dict", "stype_dict", "shared_arg_names", "shared_buffer", table.unpack(COMMON) }

---@param who string
---@param settings table?
---@param known string[]
---@return table settings
local function check_settings(who, settings, known)
  settings = options.check(who, settings, known)
  if settings.shared_exec ~= nil and getmetatable(settings.shared_exec) ~= Executor then
    errors.raise("%s: expected shared_exec to be an executor, got %s", who, type(settings.shared_exec))
  end
  return settings
end

---@param who string
---@param symbol mx.Symbol
---@param ctx mx.Context
---@param settings mx.ExecutorOptions
---@param given { arrays: mx.NDArray[], grads: table<integer, mx.NDArray>, reqs: mx.Req[] } By variable.
---@return mx.Executor
local function create(who, symbol, ctx, settings, given)
  local flat <close> = flatten(symbol)
  local arguments, states = variables.of(flat)
  local mirrors = gradient.choose_mirrored(who, flat, settings.mirror)
  local shared = settings.shared_exec and settings.shared_exec.bound.handle
  local shares_nothing = settings.reuse_memory == false
  local skipped = settings.passes ~= nil and require("mx.compile").skipped_passes(who, settings.passes) or 0
  local handle = core.bind(flat, who, ctx, given.arrays, given.grads, given.reqs, settings.group2ctx, shared, mirrors,
    shares_nothing, skipped)
  local executor = { outputs = handle:outputs(), arg_arrays = {}, grad_arrays = {}, aux_arrays = {} }
  for i, argument in ipairs(arguments) do
    executor.arg_arrays[i] = given.arrays[argument.position]
    executor.grad_arrays[i] = given.grads[argument.position] or false
  end
  for i, state in ipairs(states) do
    executor.aux_arrays[i] = given.arrays[state.position]
  end
  executor.bound = {
    handle = handle,
    symbol = symbol,
    ctx = ctx or core.cpu(),
    settings = {
      group2ctx = settings.group2ctx,
      mirror = settings.mirror,
      reuse_memory = settings.reuse_memory,
      passes = settings.passes,
    },
    reqs = given.reqs,
    arguments = arguments,
    states = states,
    heads = flat:heads(),
  }
  return setmetatable(executor, Executor)
end

---@param what string
---@param list mx.Variable[]
---@param given table?
---@param arrays table<integer, mx.NDArray> Receives them, by variable.
---@param args? table For gradients, which are optional: the arguments, whose extra names they may share.
local function take_arrays(what, list, given, arrays, args)
  local arranged = variables.arrange("bind", what, list, given, args or true)
  for i, variable in ipairs(list) do
    local array = arranged[i] or nil
    if not core.is_array(array) and (array or not args) then
      errors.raise("bind: expected an array for the %s '%s', got %s", what, variable.name, type(array))
    end
    arrays[variable.position] = array
  end
end

---@param symbol mx.Symbol
---@param ctx mx.Context
---@param args table<string|integer, mx.NDArray>
---@param settings? mx.BindOptions
---@return mx.Executor
function binding.bind(symbol, ctx, args, settings)
  settings = check_settings("bind", settings, BIND)
  local flat <close> = flatten(symbol)
  local arguments, states = variables.of(flat)
  local given = { arrays = {}, grads = {} }
  take_arrays("argument", arguments, args, given.arrays)
  given.reqs = gradient.requests("bind", flat, settings.grad_req, args)
  take_arrays("auxiliary state", states, settings.aux_states, given.arrays)
  take_arrays("argument", arguments, settings.args_grad, given.grads, args or {})
  return create("bind", symbol, ctx, settings, given)
end

---@param shape integer[]
---@return integer
local function size_of(shape)
  local size = 1
  for _, dim in ipairs(shape) do
    size = size * dim
  end
  return size
end

---@param variable mx.Variable
---@return mx.NDArray
local function zeros(variable)
  return nd.zeros(variable.shape, { dtype = variable.dtype, ctx = variable.ctx, stype = variable.stype })
end

---@param variable mx.Variable
---@param array mx.NDArray? From the shared executor.
---@return mx.NDArray?
local function share(variable, array)
  if array and (array.shape ~= variable.shape or array.dtype ~= variable.dtype) then
    local clash = "simple_bind: '%s' is %s %s here, so it cannot be shared with %s %s"
    errors.raise(clash, variable.name, variable.dtype, variable.shape, array.dtype, array.shape)
  elseif array and array.stype ~= variable.stype then
    local clash = "simple_bind: '%s' has %s storage here, so it cannot be shared with %s storage"
    errors.raise(clash, variable.name, variable.stype, array.stype)
  end
  return array
end

---A sparse array has no bytes to lend: one of the very shape is shared whole.
---@param buffer table<string, mx.NDArray>?
---@param key string
---@param variable mx.Variable
---@return mx.NDArray
local function from_buffer(buffer, key, variable)
  local held = buffer and buffer[key]
  if held and held.size >= size_of(variable.shape) then
    for _, field in ipairs { "dtype", "stype" } do
      if held[field] ~= variable[field] then
        errors.raise("simple_bind: expected shared_buffer['%s'] of %s %s, got %s", key, field, variable[field],
          held[field])
      end
    end
    local can_lend = held.stype == "default" or held.shape == variable.shape
    return can_lend and core.view(held, 0, variable.shape) or zeros(variable)
  elseif held then
    warn(("simple_bind: shared_buffer['%s'] is too small, and is replaced; bind the largest bucket first"):format(key))
  end
  local array = zeros(variable)
  if buffer then
    buffer[key] = array
  end
  return array
end

---As in MXNet, a buffer serves dense arrays and row_sparse arguments, and only dense gradients are shared.
---@param variable mx.Variable
---@param grad_stype mx.Stype? Nil if it has no gradient.
---@param is_shared boolean
---@param settings mx.SimpleBindOptions
---@return mx.NDArray array
---@return mx.NDArray? grad
local function allocate(variable, grad_stype, is_shared, settings)
  local name, other, buffer = variable.name, settings.shared_exec, settings.shared_buffer
  if variable.is_aux then
    return other and share(variable, other.aux_dict[name]) or zeros(variable)
  end
  local array = is_shared and (other and share(variable, other.arg_dict[name]) or zeros(variable))
      or from_buffer(variable.stype ~= "csr" and buffer or nil, name, variable)
  local grad = setmetatable({ stype = grad_stype }, { __index = variable })
  if grad_stype ~= "default" then
    return array, grad_stype and zeros(grad)
  end
  return array,
      is_shared and (other and other.grad_dict[name] or zeros(grad)) or from_buffer(buffer, "grad of " .. name, grad)
end

---Differentiating takes time, so it is done here only if something could be sparse.
---@param who string
---@param flat userdata|table With all that is known of its variables.
---@param reqs mx.Req[]
---@return table<integer, mx.Stype> stypes By variable, for those that have gradients.
local function infer_gradient_storage(who, flat, reqs)
  local stypes, heads, next_head = {}, {}, #flat:heads() + 1
  if flat:infer_storage(who) then
    local whole <close> = flat:copy()
    whole:order_mutation(who)
    whole:gradient(who, reqs)
    whole:infer_shapes(who)
    whole:infer_types(who, false, true)
    whole:infer_storage(who)
    heads = whole:heads()
  end
  for i, req in ipairs(reqs) do
    if req ~= "null" then
      stypes[i], next_head = heads[next_head] and heads[next_head].stype or "default", next_head + 1
    end
  end
  return stypes
end

---@param symbol mx.Symbol
---@param ctx mx.Context
---@param shapes table<string, integer[]>
---@param settings? mx.SimpleBindOptions
---@return mx.Executor
function binding.simple_bind(symbol, ctx, shapes, settings)
  local who = "simple_bind"
  settings = check_settings(who, settings, SIMPLE_BIND)
  local flat <close> = flatten(symbol)
  variables.declare(who, flat, "shape", shapes)
  variables.declare(who, flat, "dtype", settings.type_dict)
  variables.declare_storage(who, flat, settings.stype_dict)
  flat:infer_shapes(who)
  flat:infer_types(who, false, true)
  flat:place(who, ctx, settings.group2ctx)

  local is_shared = tables.set(settings.shared_arg_names or {})
  local given = { arrays = {}, grads = {}, reqs = gradient.requests(who, flat, settings.grad_req) }
  local grad_stypes = infer_gradient_storage(who, flat, given.reqs)
  for i, variable in ipairs((select(3, variables.of(flat)))) do
    given.arrays[i], given.grads[i] = allocate(variable, grad_stypes[i], is_shared[variable.name], settings)
  end
  return create(who, symbol, ctx, settings, given)
end

---@param array mx.NDArray
---@param variable mx.Variable With its new shape.
---@param allows_growth boolean?
---@return mx.NDArray
local function resize(array, variable, allows_growth)
  if array.shape == variable.shape then
    return array
  elseif array.stype ~= "default" then
    return nd.zeros(variable.shape, { dtype = array.dtype, ctx = array.ctx, stype = array.stype })
  elseif size_of(variable.shape) <= array.size then
    return core.view(array, 0, variable.shape)
  elseif not allows_growth then
    local refusal = "reshape: '%s' would grow from %s to %s; pass allow_up_sizing, or bind the largest shape first"
    errors.raise(refusal, variable.name, array.shape, variable.shape)
  end
  return nd.zeros(variable.shape, { dtype = array.dtype, ctx = array.ctx })
end

---An argument that the new shapes say nothing about keeps its own.
---@param executor mx.Executor
---@param shapes table<string, integer[]>
---@return mx.Variable[] arguments
---@return mx.Variable[] states
---@return mx.Variable[] all
local function infer_again(executor, shapes)
  local flat <close> = flatten(executor.bound.symbol)
  variables.declare("reshape", flat, "shape", shapes)
  flat:infer_shapes("reshape", true)
  for i, argument in ipairs((variables.of(flat))) do
    flat:declare(argument.node, "reshape", not argument.shape and executor.arg_arrays[i].shape or nil)
  end
  flat:infer_shapes "reshape"
  return variables.of(flat)
end

---@param executor mx.Executor
---@param named table<string, any> The shapes, and perhaps the options.
---@param settings? { partial_shaping: boolean?, allow_up_sizing: boolean? }
---@return mx.Executor
function binding.reshape(executor, named, settings)
  local flags, shapes = {}, {}
  for _, source in ipairs { named or {}, options.check("reshape", settings, RESHAPE) } do
    for key, value in pairs(source) do
      (type(value) == "boolean" and flags or shapes)[key] = value
    end
  end
  options.check("reshape", flags, RESHAPE)
  local bound = executor.bound
  local given = { arrays = {}, grads = {}, reqs = bound.reqs }
  local function carry(variable, array, grad)
    -- A label follows its batch. Any other change that was not asked for would scramble a parameter.
    local is_expected = flags.partial_shaping or shapes[variable.name] or variables.is_label(variable)
    if not is_expected and array.shape ~= variable.shape then
      local refusal = "reshape: '%s' would change from %s to %s; name it, or pass partial_shaping"
      errors.raise(refusal, variable.name, array.shape, variable.shape)
    end
    given.arrays[variable.position] = resize(array, variable, flags.allow_up_sizing)
    given.grads[variable.position] = grad and resize(grad, variable, flags.allow_up_sizing) or nil
  end
  local arguments, states = infer_again(executor, shapes)
  for i, argument in ipairs(arguments) do
    carry(argument, executor.arg_arrays[i], executor.grad_arrays[i])
  end
  for i, state in ipairs(states) do
    carry(state, executor.aux_arrays[i])
  end
  local inherited = setmetatable({ shared_exec = executor }, { __index = bound.settings })
  local reshaped = create("reshape", bound.symbol, bound.ctx, inherited, given)
  reshaped.bound.unloaded = bound.unloaded
  if bound.monitor then
    reshaped:set_monitor_callback(bound.monitor, bound.monitors_inputs)
  end
  return reshaped
end

return binding
