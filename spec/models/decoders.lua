-- Our side of decoders.py: the same results from the same inputs.
local mx = require "mx"
local nd = mx.nd

local STRIDE = 31

local function gradients(model, inputs, labels)
  local loss_of = mx.loss.SoftmaxCrossEntropyLoss()
  mx.autograd.record(function() return loss_of(model(inputs), labels):mean() end):backward()
  local names, parts, by_name, seen = {}, {}, model:collect_params(), {}
  for name, parameter in pairs(by_name) do
    if not seen[parameter] then names[#names + 1], seen[parameter] = name, true end
  end
  table.sort(names)
  for i, name in ipairs(names) do parts[i] = by_name[name]:grad():reshape { -1 }[{ { 1, -1, STRIDE } }] end
  return nd.concat(parts, { dim = 0 })
end

local function losses_of(model, given)
  local losses = {}
  mx.fit(model, function(step) return given.inputs[step], given.labels[step] end, {
    steps_per_epoch = #given.inputs,
    optimizer = "adamw",
    learning_rate = given.rate:item(),
    optimizer_params = { wd = 0.01, clip_global_norm = 1 },
    on_step = function(step, loss) losses[step] = loss end,
    verbose = false,
  })
  return nd.array(losses)
end

---@param given table<string, mx.NDArray>
---@param folder string
---@return table<string, mx.NDArray>
return function(given, folder)
  local is_gpt2 = mx.json.decode(mx.io.read_text(folder .. "/config.json")).model_type == "gpt2"
  local model = mx.models.load(folder,
    { config = is_gpt2 and { embd_pdrop = 0, attn_pdrop = 0, resid_pdrop = 0 } or nil })
  local results = { logits = model(given.inputs[1], { valid_length = given.lengths }) }
  for what, penalty in pairs { generated = 1, penalised = 1.5 } do
    local options = { max_tokens = 12, temperature = 0, stop = {}, repetition_penalty = penalty }
    results[what] = nd.array((select(2, model:generate(given.inputs[{ 1, 1, { 1, 4 } }], options))))
  end
  results.gradients = gradients(model, given.inputs[1], given.labels[1])
  results.losses = losses_of(model, given)
  return results
end
