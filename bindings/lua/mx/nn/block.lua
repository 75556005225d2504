-- The base of layers, networks and losses. A block's children and parameters are the fields that hold them, or that
-- hold plain tables of them, in the order in which they were first assigned.
local Object = require "mx.internal.class"
local Parameter = require "mx.nn.parameter"
local arguments = require "mx.internal.arguments"
local call = require "mx.nn.call"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local hooks = require "mx.nn.hooks"
local parameters = require "mx.nn.parameters"
local replicas = require "mx.nn.replicas"
local tables = require "mx.internal.tables"

---@class nn.Block: mx.Object
---@field _fields? (string|integer)[]
---@field _settings? string How the block was constructed, for printing.
---@field [any] any
---@overload fun(...): any
local Block = Object:extend "Block"

function Block:__newindex(key, value)
  rawset(self, key, value)
  if not rawget(self, "_fields") then rawset(self, "_fields", {}) end
  if type(key) == "string" then
    for _, known in ipairs(self._fields) do
      if known == key then return end
    end
    table.insert(self._fields, key)
  end
  if Parameter:has_instance(value) and not value.name then value.name = tostring(key) end
end

local function is_plain(value) return type(value) == "table" and not getmetatable(value) end

---The keys of a list that hold tables, in order. It may have gaps.
local function positions_of(holder)
  local positions = {}
  for key, value in next, holder do
    if type(value) == "table" and math.type(key) == "integer" then positions[#positions + 1] = key end
  end
  table.sort(positions)
  return positions
end

---Calls `visit(name, value, depth)` for each parameter and block under `holder`, parents first. List items are named
---from 0, as in Gluon's files. `open` holds what is being walked, so that a reference to a parent is passed over.
local function walk(holder, visit, prefix, depth, open)
  local function enter(key, value)
    if type(value) ~= "table" or open[value] then return end
    local is_block = Block:has_instance(value)
    if is_block or Parameter:has_instance(value) then visit(prefix .. key, value, depth) end
    if is_block or is_plain(value) then
      walk(value, visit, prefix .. key .. ".", is_block and depth + 1 or depth, open)
    end
  end
  local zeroth = rawget(holder, 0)
  if Block:has_instance(zeroth) or Parameter:has_instance(zeroth) then
    errors.raise("'%s[0]' would never be trained: a block's lists count from 1", prefix:sub(1, -2))
  end
  open[holder] = true
  for _, position in ipairs(positions_of(holder)) do enter(position - 1, rawget(holder, position)) end
  for _, key in ipairs(is_plain(holder) and tables.sorted_keys(holder, "string") or rawget(holder, "_fields") or {}) do
    enter(key, rawget(holder, key))
  end
  open[holder] = nil
end

local function each_member(block, visit) walk(block, visit, "", 1, {}) end

local is_symbol = core.symbols.is_symbol
local note_inputs, note_failure, finish = call.note_inputs, call.note_failure, call.finish

---Until the result is closed, this block's parameters give variables, under their dotted names, as their data.
function Block:_compose() return Parameter._as_variables(self:collect_params()) end

local function run(self, ...)
  if is_symbol((...)) then
    local _ <close> = self:_compose()
    return finish(self, xpcall(self.forward, note_failure, self, ...))
  end
  note_inputs(self, ...)
  local _ <close> = replicas.are_in_use and replicas.follow((...))
  local compiled = rawget(self, "_compiled")
  if compiled then return finish(self, xpcall(compiled, note_failure, ...)) end
  return finish(self, xpcall(self.forward, note_failure, self, ...))
end

function Block:__call(...)
  if rawget(self, "_hooks") then return hooks.around(run, self, ...) end
  return run(self, ...)
end

---Has `hook(block, inputs)` called before each call of the block.
---@param hook fun(block: nn.Block, inputs: any[])
---@return nn.HookHandle handle Whose `detach()` ends that.
function Block:register_forward_pre_hook(hook) return hooks.add("register_forward_pre_hook", self, "before", hook) end

---Has `hook(block, inputs, output)` called after each call; several outputs come as a list.
---@param hook fun(block: nn.Block, inputs: any[], output: any)
---@return nn.HookHandle handle Whose `detach()` ends that.
function Block:register_forward_hook(hook) return hooks.add("register_forward_hook", self, "after", hook) end

local HYBRIDIZE = {
  { "active", arguments.boolean, true },
  { "static_alloc", arguments.boolean, true },
  { "static_shape", arguments.boolean, true },
  { "passes", arguments.any, true },
  { "max_plans", arguments.any, false },
  { "static", arguments.boolean, false },
  { "mirror", arguments.boolean, false },
}

---Compiles the block's `forward`, as mx.compile does; or with `false`, runs it eagerly again. Memory is always planned,
---so Gluon's two flags do nothing.
---@param ... any active, static_alloc, static_shape, and mx.compile's options
---@return nn.Block self
function Block:hybridize(...)
  Block:_expect_self(self, "hybridize")
  local o = arguments.read("hybridize", HYBRIDIZE, ...)
  local settings = { static = o.static, mirror = o.mirror, passes = o.passes, max_plans = o.max_plans or nil }
  self:apply(function(block) rawset(block, "_compiled", nil) end)
  if o.active then self:_compile(settings) end
  return self
end

---@param settings mx.CompileOptions
function Block:_compile(settings)
  local function forward(...) return self:forward(...) end
  rawset(self, "_compiled", require("mx.compile").cached("hybridize", forward, settings))
  rawset(self, "_compile_options", settings)
end

---A copy with parameters of its own. Those that the block shares within itself are shared within the copy. Hooks stay
---behind, and gradients start at zero.
---@return nn.Block
function Block:clone()
  Block:_expect_self(self, "clone")
  return require "mx.nn.clone" (self)
end

Block._shared_with_clones = {} ---@type table<string, true> Fields that a clone takes as they are.

---Called on a clone, to make what cannot be copied.
---@param original nn.Block
function Block:_finish_clone(original)
  if rawget(original, "_compiled") then self:_compile(original._compile_options) end
end

---Saves the inference of the latest call as NAME.mxlua. For any other name it saves NAME-symbol.json and
---NAME-0000.params, which MXNet loads, and in which a shape that `forward` reads is fixed unchecked.
---`SymbolBlock.imports` opens both. The inputs are called "data", or "data0", "data1" and so on.
---@param ... any path, epoch
function Block:export(...)
  local o = arguments.read("export", { { "path", arguments.string }, { "epoch", arguments.size, 0 } }, ...)
  require("mx.nn.export").save(self, o.path, o.epoch)
end

---What a call computes. It may read its inputs' values, unless it is to be exported.
---@param ... any
---@return any ...
function Block:forward(...) -- luacheck: no unused args
  return errors.raise("%s has no forward method", self.__name)
end

---Reads a constructor's arguments into fields, and notes for printing those that are not the defaults.
---@param signature mx.Argument[]
---@param ... any
function Block:_configure(signature, ...)
  local given, settings = arguments.assign(self, signature, ...), {}
  for _, argument in ipairs(signature) do
    local name, default = argument[1], argument[3]
    if given[name] ~= nil and given[name] ~= default then
      settings[#settings + 1] = (default == nil and "" or name .. " = ") .. errors.show(self[name])
    end
  end
  self._settings = table.concat(settings, ", ")
end

---The shape of an input, from which a layer completes its parameters'.
---@param x any
---@return integer[]
function Block:_shape_of(x)
  if is_symbol(x) then errors.raise("%s needs its input's shape, so it takes arrays and not symbols", self.__name) end
  local shape = (type(x) == "userdata" or type(x) == "table") and x.shape
  return shape or errors.raise("expected an array, got %s", errors.show(x))
end

local function matches(name, patterns)
  for pattern in patterns:gmatch "[^|]*" do
    if name:find(pattern) then return true end
  end
  return false
end

---The parameters of this block and all under it, by dotted name: "features.0.weight". A shared one has several names.
---@param pattern? string Keeps the names in which this Lua pattern is found, or one of several with "|" between.
---@return nn.Parameters
function Block:collect_params(pattern)
  Block:_expect_self(self, "collect_params")
  local by_name, order = {}, {}
  each_member(self, function(name, member)
    if Parameter:has_instance(member) and (not pattern or matches(name, pattern)) then
      by_name[name], order[#order + 1] = member, name
    end
  end)
  return parameters.new(by_name, order)
end

local function set_frozen(self, who, pattern, is_frozen)
  Block:_expect_self(self, who)
  arguments.read(who, { { "pattern", arguments.string, false } }, pattern)
  local chosen = self:collect_params(pattern)
  if pattern and next(chosen) == nil then errors.raise("%s: no parameter's name matches '%s'", who, pattern) end
  for _, parameter in pairs(chosen) do parameter.frozen = is_frozen end
  return self
end

---Stops parameters from learning, and running statistics from changing: BatchNorm then always normalises with them.
---@param pattern? string As for `collect_params`.
---@return nn.Block self
function Block:freeze(pattern) return set_frozen(self, "freeze", pattern, true) end

---Undoes `freeze`: each parameter gets back the `grad_req` that it had.
---@param pattern? string As for `collect_params`.
---@return nn.Block self
function Block:unfreeze(pattern) return set_frozen(self, "unfreeze", pattern, false) end

---Gives values to the parameters that have none; to those with deferred shapes, at the first call.
---@param ... any init (by default uniform within 0.07), ctx, force_reinit
---@return nn.Block self
function Block:initialize(...)
  Block:_expect_self(self, "initialize")
  self:collect_params():initialize(...)
  return self
end

---Calls `fn` on this block and on every block under it.
---@param fn fun(block: nn.Block)
---@return nn.Block self
function Block:apply(fn)
  fn(self)
  each_member(self, function(_, member)
    if Block:has_instance(member) then fn(member) end
  end)
  return self
end

---Whether one of this block's own parameters stays in at least 32 bits when the network is cast.
---@param parameter nn.Parameter
---@return boolean
function Block:_keeps_wide(parameter) return false end -- luacheck: no unused args

---Converts the parameters that hold floats. If one has values that the dtype cannot hold, none changes.
---@param dtype string
---@return nn.Block self
function Block:cast(dtype)
  arguments.read("cast", { { "dtype", arguments.one_of("float32", "float64", "float16", "bfloat16") } }, dtype)
  local owners, casts = { self }, {}
  each_member(self, function(_, member, depth)
    if Block:has_instance(member) then
      owners[depth + 1] = member
    elseif member.value_dtype:find "float" then
      local is_widened = dtype:find "16" and owners[depth]:_keeps_wide(member)
      casts[#casts + 1] = member:_prepare_cast(is_widened and "float32" or dtype)
    end
  end)
  for _, cast in ipairs(casts) do cast() end
  return self
end

---Moves the parameters to another context.
---@param ctx any
---@return nn.Block self
function Block:reset_ctx(ctx)
  self:collect_params():reset_ctx(ctx)
  return self
end

---The layers in a table, with their shapes, parameters and FLOPs.
---@param ... any An array or a shape for each input.
---@return mx.Summary
function Block:summary(...) return require "mx.viz".summary(self, ...) end

Block._each_member, Block._matches = each_member, matches

function Block:zero_grad() self:collect_params():zero_grad() end

---@param ... any filename, deduplicate
function Block:save_parameters(...)
  Block:_expect_self(self, "save_parameters")
  parameters.save(self:collect_params(), ...)
end

---Also initializes, so a new network needs nothing else. No parameter changes unless the whole file fits.
---@param ... any filename, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source
---@return nn.Block self
function Block:load_parameters(...)
  Block:_expect_self(self, "load_parameters")
  parameters.load(self:collect_params(), ...)
  return self
end

---Writes the adapters of `nn.lora` as PEFT's files, with all the parameters that it has not kept frozen.
---@param folder string
function Block:save_adapter(folder)
  Block:_expect_self(self, "save_adapter")
  require "mx.nn.adapter".save(self, folder)
end

---Adds the adapters of PEFT's files, in place of any that are there, and freezes the rest as `nn.lora` does. Nothing
---changes unless the files fit.
---@param folder string Or a name on huggingface.co.
---@return nn.Block self
function Block:load_adapter(folder)
  Block:_expect_self(self, "load_adapter")
  require "mx.nn.adapter".load(self, folder)
  return self
end

local function heading(block)
  return block._settings and ("%s(%s)"):format(block.__name, block._settings) or block.__name
end

function Block:__tostring()
  local lines, line_of, path_of = { heading(self) }, { 1 }, { "" }
  each_member(self, function(name, member, depth)
    local own_name = name:sub(#path_of[depth] + 1)
    if Block:has_instance(member) then
      lines[#lines + 1] = ("%s%s: %s"):format(("  "):rep(depth), own_name, heading(member))
      line_of[depth + 1], path_of[depth + 1] = #lines, name .. "."
    else
      local shape = member.format and member:_describe() or errors.shape(member.shape)
      lines[line_of[depth]] = ("%s  %s %s"):format(lines[line_of[depth]], own_name, shape)
    end
  end)
  return table.concat(lines, "\n")
end

-- PyTorch's names would otherwise get only "attempt to call a nil value".
for theirs, ours in pairs {
  parameters = "collect_params", named_parameters = "collect_params", state_dict = "save_parameters",
  load_state_dict = "load_parameters",
} do
  ---PyTorch's name, which is an error that gives ours.
  Block[theirs] = function() errors.raise("a block has no method '%s'; did you mean '%s'?", theirs, ours) end
end

return Block
