-- Low-rank adaptation (Hu et al., 2021). A dense layer keeps its frozen weight W, and computes with W + scale * B A,
-- where the thin matrices A and B learn. They are the layer's children `lora_A` and `lora_B`, as PEFT names them.
local Block = require "mx.nn.block"
local Dense = require("mx.nn.basic").Dense
local Parameter = require "mx.nn.parameter"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local errors = require "mx.internal.errors"
local init = require "mx.init"
local nd = require "mx.nd"
local trace = require "mx.internal.trace"

local lora = {}

---@class nn.LoraSettings
---@field rank integer
---@field alpha number
---@field dropout number
---@field rslora boolean Whether the scale is alpha / sqrt(rank), and not alpha / rank.

---One of the two matrices. It is no Dense, so that nothing quantizes or adapts it in turn.
---@class nn.LoraFactor: nn.Block
---@field weight nn.Parameter
local Factor = Block:extend "LoraFactor"

---In 16 bits, a step would be lost in the rounding.
function Factor:_keeps_wide() return true end -- luacheck: no self

---@param x mx.NDArray
---@param dtype string That of the adapted layer, in which the product is taken.
---@param flatten boolean
---@return mx.NDArray
function Factor:forward(x, dtype, flatten)
  local weight = self.weight:data()
  if self.weight.dtype ~= dtype then weight = nd.Cast(weight, dtype) end
  return nd.FullyConnected(x, weight, { num_hidden = self.weight.shape[1], flatten = flatten, no_bias = true })
end

---What a layer's adapter adds to its product.
---@param layer nn.Dense
---@param x mx.NDArray
---@return mx.NDArray
local function update_of(layer, x)
  local down, up, dtype = layer.lora_A, layer.lora_B, layer._dtype or layer.weight.value_dtype
  local hidden = down:forward(down.dropout > 0 and nd.Dropout(x, { p = down.dropout }) or x, dtype, layer.flatten)
  return up:forward(up.scale == 1 and hidden or hidden * up.scale, dtype, false)
end

---@param layer nn.Dense
---@return integer outputs, integer inputs
function lora.size_of(layer)
  local rows, columns = table.unpack(layer.weight.value_shape)
  if layer.transposed then return columns, rows end
  return rows, columns
end

---Makes an adapter that adds nothing yet, as PEFT does, and leaves the layer as it is until the result is called.
---@param layer nn.Dense
---@param settings nn.LoraSettings
---@param values? {A: mx.NDArray, B: mx.NDArray} In place of those first values.
---@return fun()
function lora.prepare(layer, settings, values)
  local rank, outputs, inputs = settings.rank, lora.size_of(layer)
  local function factor(shape, initializer, given)
    local block, dtype = Factor(), layer.weight.value_dtype == "float64" and "float64" or "float32"
    block.weight = Parameter { shape = shape, dtype = dtype, init = initializer }
    if given then block.weight:set_data(given) end
    block.weight:initialize { ctx = layer.weight:list_ctx() }:reset_ctx(layer.weight:list_ctx())
    return block
  end
  local down = factor({ rank, inputs }, init.Uniform(inputs ^ -0.5), values and values.A)
  local up = factor({ outputs, rank }, "zeros", values and values.B)
  down.dropout, up.alpha, up.rslora = settings.dropout, settings.alpha, settings.rslora
  up.scale = settings.alpha / (settings.rslora and math.sqrt(rank) or rank)
  return function()
    layer.lora_A = down -- A block's members are in the order of assignment.
    layer.lora_B, layer._lora_update = up, update_of
    trace.invalidate()
  end
end

---@param layer nn.Dense
function lora.detach(layer)
  layer.lora_A, layer.lora_B, layer._lora_update = nil, nil, nil
  trace.invalidate()
end

---@param block nn.Block
---@return {name: string, layer: nn.Dense}[] layers In order, with a shared one under its first name.
function lora.dense_layers(block)
  local layers, is_listed = {}, {}
  local function visit(name, member)
    if Dense:has_instance(member) and not is_listed[member] then
      layers[#layers + 1], is_listed[member] = { name = name, layer = member }, true
    end
  end
  visit("", block)
  block:_each_member(visit)
  return layers
end

---@param block nn.Block
---@return {name: string, layer: nn.Dense}[] layers Those that have an adapter.
function lora.adapted_layers(block)
  local layers = {}
  for _, found in ipairs(lora.dense_layers(block)) do layers[#layers + 1] = found.layer.lora_A and found or nil end
  return layers
end

---What goes on learning beside the adapters that are added: any that are there, and in a model that came from files,
---what did not, such as a new head.
---@param block nn.Block
---@return table<nn.Parameter, boolean>
function lora.find_learners(block)
  local params, learns, has_pretrained = block:collect_params(), {}, false
  for _, parameter in pairs(params) do has_pretrained = has_pretrained or parameter._pretrained ~= nil end
  for _, parameter in pairs(params) do learns[parameter] = has_pretrained and not parameter._pretrained end
  for _, found in ipairs(lora.adapted_layers(block)) do
    learns[found.layer.lora_A.weight], learns[found.layer.lora_B.weight] = true, true
  end
  return learns
end

---Freezes all else as the base, which an adapter's file leaves out. A parameter is no part of that once it is unfrozen.
---@param block nn.Block
---@param learns table<nn.Parameter, boolean>
function lora.freeze_base(block, learns)
  for _, parameter in pairs(block:collect_params()) do
    if not (learns[parameter] or parameter._lora_base) then
      local was_frozen = parameter.frozen
      parameter.frozen = true
      parameter._lora_base = { was_frozen = was_frozen }
    end
  end
end

---Gives a block a copy of a parameter that it shares, so that changing it changes no other layer.
---@param root nn.Block
---@param owner nn.Block
---@param key string
---@return nn.Parameter
function lora.untie(root, owner, key)
  local shared, holders, owners = owner[key], {}, { root }
  root:_each_member(function(_, member, depth)
    if Block:has_instance(member) then owners[depth + 1] = member end
    if member == shared then holders[owners[depth]] = true end
  end)
  holders[owner] = nil
  if not next(holders) or owner._is_only_reader then return shared end
  local own = Parameter { shape = shared.value_shape, dtype = shared.value_dtype }
  own:set_data(shared:dequantized())
  own:reset_ctx(shared:list_ctx())
  own.frozen, own.lr_mult, own.wd_mult = shared.frozen, shared.lr_mult, shared.wd_mult
  own._lora_base, own._pretrained = shared._lora_base, shared._pretrained and { stamp = false }
  owner[key] = own
  root:apply(function(block) -- A published model's configuration says whether its head is its embedding.
    for _, parameter in pairs(block.output_layer and type(block.config) == "table" and block:collect_params() or {}) do
      if parameter == own then block.config.tie_word_embeddings = false end
    end
  end)
  trace.invalidate()
  return own
end

local BLOCK = { "block", arguments.kind("a block", function(x) return Block:has_instance(x) end) }
local RATE = arguments.kind("a number from 0 to below 1", function(x) return arguments.amount.accepts(x) and x < 1 end)

local LORA = {
  BLOCK,
  { "pattern", arguments.string, false },
  { "rank", arguments.count, 8 },
  { "alpha", arguments.positive, 8 },
  { "dropout", RATE, 0 },
  { "rslora", arguments.boolean, false },
}

---@param block nn.Block
---@param pattern string|false
---@param learns table<nn.Parameter, boolean>
---@return nn.Dense[]
local function choose_layers(block, pattern, learns)
  local chosen, kinds, is_listed, output = {}, {}, {}, block.output_layer and block:output_layer()
  for _, found in ipairs(lora.dense_layers(block)) do
    local name, layer = found.name, found.layer
    local kind = name:match "[^.]*$"
    local is_named = pattern and Block._matches(name, pattern) or not pattern and layer ~= output
    if not learns[layer.weight] then
      if is_named and layer.lora_A then
        errors.raise("lora: '%s' has an adapter already; merge_lora removes it", name)
      elseif is_named and not layer.weight._data then
        errors.raise("lora: '%s' has no values yet: load them, or initialize it and pass it a batch", name)
      end
      chosen[#chosen + 1] = is_named and layer or nil
      kinds[#kinds + 1], is_listed[kind] = not is_listed[kind] and kind or nil, true
    end
  end
  if not kinds[1] then errors.raise("lora: this %s has no dense layer to adapt", block.__name) end
  if not chosen[1] then
    errors.raise("lora: no dense layer's name matches '%s'; their names end in %s", pattern or "",
      table.concat(kinds, ", ", 1, math.min(#kinds, 20)))
  end
  return chosen
end

---Adds low-rank adapters to dense layers, and freezes the rest, but for a head that `mx.models.load` has made anew.
---The block computes what it did, until it is trained.
---@param ... any block, pattern (of the layers' names, as for `collect_params`; by default all but a language model's
---last), rank (8), alpha (8), dropout (0), rslora (false)
---@return nn.Block block
function lora.lora(...)
  local o = arguments.read("lora", LORA, ...)
  local learns, attachments = lora.find_learners(o.block), {}
  for i, layer in ipairs(choose_layers(o.block, o.pattern, learns)) do attachments[i] = lora.prepare(layer, o) end
  lora.freeze_base(o.block, learns)
  for _, attach in ipairs(attachments) do attach() end
  return o.block
end

---@param layer nn.Dense One that has an adapter.
---@return mx.NDArray weight With which the layer would compute the same without it.
function lora.merged_weight(layer)
  local down, up = layer.lora_A.weight:data(), layer.lora_B.weight:data()
  local change <close> = layer.transposed and nd.dot(down.T, up.T * layer.lora_B.scale)
      or nd.dot(up * layer.lora_B.scale, down)
  return layer.weight:dequantized():astype(change.dtype) + change
end

local function merge_layer(root, layer)
  local merged <close> = lora.merged_weight(layer)
  local weight = lora.untie(root, layer, "weight")
  weight:dequantize()
  weight:set_data(merged)
  lora.detach(layer)
end

---Adds each adapter into its layer's weight and removes it, and unfreezes what `lora` froze. A quantized weight becomes
---floats, since rounding it again would lose most of what was learnt.
---@param block nn.Block
---@return nn.Block block
function lora.merge(block)
  arguments.read("merge_lora", { BLOCK }, block)
  local _ <close> = autograd.pause()
  local layers = lora.adapted_layers(block)
  if not layers[1] then errors.raise("merge_lora: this %s has no adapter", block.__name) end
  for _, found in ipairs(layers) do merge_layer(block, found.layer) end
  for _, parameter in pairs(block:collect_params()) do
    if parameter._lora_base then parameter.frozen, parameter._lora_base = parameter._lora_base.was_frozen, nil end
  end
  return block
end

---Refuses to write a model's own files while it has adapters, for which they have no place.
---@param block nn.Block
---@param who string
function lora.check_merged(block, who)
  local first = lora.adapted_layers(block)[1]
  if not first then return end
  errors.raise("%s: '%s' has an adapter; call nn.merge_lora first, or save_adapter to keep only the adapters", who,
    first.name)
end

return lora
