-- Trains a published model further, on text or images.
local errors = require "mx.internal.errors"
local mx = require "mx"
local words = require "vm.tools.support.words"

local flags = mx.flags.parse([[
Trains MODEL, a folder, a .gguf file or a name on huggingface.co, by LoRA or whole. A language model learns from a text
file, or from a .csv, .tsv or .jsonl file with the fields prompt and completion, or messages, or text. The fields text
and label make a classifier, and so does a folder that has a folder of images for each class.

The model is saved as OUTPUT. Its log, its checkpoint and its adapter in PEFT's files go in that folder, or for
NAME.gguf in the folder NAME. After Ctrl-C or a crash, the same command goes on from the checkpoint.]], {
  operands = "MODEL DATA",
  { "output", "tuned", "a folder, or a .gguf file", value = "OUTPUT" },
  { "rank", 8, "of the adapters; 0 trains the whole model, as a ResNet needs", min = 0 },
  { "alpha", 0.0, "scales the adapters by alpha / rank; 0 takes twice the rank", min = 0 },
  { "dropout", 0.0, "of the adapters' inputs", min = 0 },
  { "layers", "", "the dense layers to adapt, such as 'q_proj|v_proj'; by default all", value = "PATTERN" },
  { "merge", true, "save only the adapter, and not the model with it added in" },
  { "epochs", 1, "passes over the data", min = 1 },
  { "max_steps", 0, "stop after so many steps; 0 sets no limit", min = 0 },
  { "batch_size", 4, "samples in a batch", min = 1 },
  { "accumulate", 1, "batches in a step", min = 1 },
  { "length", 0, "the most tokens in a sample; 0 takes 256 of plain text, and else all that fit the model", min = 0 },
  { "learning_rate", 0.0, "AdamW's highest, after a warm-up; 0 takes 2e-4 for LoRA, and else 2e-5", min = 0 },
  { "validation", "0.05", "a file, or the share of the samples that is held out", value = "FILE|N" },
  { "fields", "", "other names for the fields, such as text=review,label=stars", value = "LIST" },
  { "encoding", "", "of a file that is not UTF-8, such as windows-1252", value = "NAME" },
  { "quote", true, "take the quotes in a .csv or .tsv file as plain text" },
  { "dtype", "float32", "or bfloat16" },
  { "quantize", "", "q8_0 or q4_0, for the frozen weights" },
  { "mirror", false, "compute values again in the backward pass, to take less memory" },
  { "resume", true, "start again, although there is a checkpoint" },
  { "seed", 1, "fixes the new weights, the split and the order" },
  { "gpu", false, "train on the first GPU" },
})

local function given(flag) return flags[flag] ~= "" and flags[flag] ~= 0 and flags[flag] or nil end

local is_lora, is_gguf, share = flags.rank > 0, words.extension(flags.output) == ".gguf", tonumber(flags.validation)
local folder = is_gguf and flags.output:sub(1, - #".gguf" - 1) or flags.output
if flags.dtype ~= "float32" and flags.dtype ~= "bfloat16" then
  words.refuse("--dtype expects float32 or bfloat16, got '%s'", flags.dtype)
end
if share and not (share >= 0 and share < 1) then words.refuse("--validation expects a share below 1, got %s", share) end
for _, flag in ipairs(is_lora and {} or { "alpha", "dropout", "layers", "quantize" }) do
  if given(flag) then words.refuse("--%s is for LoRA, which --rank 0 switches off", flag) end
end
if not (flags.merge or is_lora) then words.refuse "--no-merge is for LoRA, which --rank 0 switches off" end
words.check_not_input(flags.output, { flags[1], flags[2] })
mx.random.seed(flags.seed)

local function read_examples(path)
  local options = { encoding = given "encoding" }
  if not flags.quote then options.quote = false end
  for item in flags.fields:gmatch "[^,]+" do
    local role, name = item:match "^%s*(%a+)=(.*)$"
    if not role then words.refuse("--fields expects items such as text=review, got '%s'", item) end
    options[role] = name ~= "" and name
  end
  return mx.data.TextExamples(path, options)
end

local has_images = require "mx.core".file_kind(flags[2]) == "folder"
local read = has_images and mx.data.ImageFolderDataset or read_examples
local examples, held_out = read(flags[2]), not share and read(flags.validation)
local labels = has_images and examples.synsets or examples.labels
if labels and #labels < 2 then error(("expected 2 labels or more in '%s', got %d"):format(flags[2], #labels), 0) end
if labels and is_gguf then words.refuse "a classifier cannot be saved as a .gguf file" end

-- Weights that are trained whole stay float32, and only their products are narrowed.
local model = mx.models.load(flags[1], {
  dtype = is_lora and flags.dtype or "float32",
  quantize = given "quantize",
  num_labels = labels and #labels,
  ctx = flags.gpu and mx.gpu(0) or nil,
})
if not is_lora then mx.amp.init(flags.dtype) end

---@return mx.Dataset train
---@return mx.Dataset validation
local function split(all, other)
  if other then return all, other end
  return all:split(share)
end

---Whether the labels are not those that the model's head was trained for, by name or by number.
local function is_another_task()
  local is_known = {}
  for i, name in ipairs(model:labels()) do is_known[name:lower()], is_known[tostring(i - 1)] = true, true end
  for _, label in ipairs(labels) do
    if not is_known[label:lower()] then return true end
  end
  return false
end

if labels and (has_images or is_another_task()) then model:set_labels(labels) end

local train, validation
if has_images then
  if not model.transform then error(("'%s' is a folder, but '%s' takes no images"):format(flags[2], flags[1]), 0) end
  train, validation = split(examples, held_out)
  train = train:transform_first(model:transform { training = true })
  validation = validation:transform_first(model:transform())
else
  local options = { length = given "length" }
  train, validation = split(examples:dataset(model, options), held_out and held_out:dataset(model, options))
end

if is_gguf and flags.merge then require "mx.models.gguf_save" (model) end

local formats = {} -- Of the weights that were quantized, which adding in an adapter undoes.
for _, parameter in pairs(model:collect_params()) do formats[parameter] = parameter.format or nil end
if is_lora then
  local alpha = given "alpha" or (2 * flags.rank)
  mx.nn.lora(model, { pattern = given "layers", rank = flags.rank, alpha = alpha, dropout = flags.dropout })
  if labels then model:unfreeze "^classifier%.|^pre_classifier%.|^score%.|^fc%." end -- Also if it is not new.
else
  mx.nn.dequantize(model)
end
for _, parameter in pairs(model:collect_params()) do parameter.wd_mult = #parameter.shape > 1 and 1 or 0 end

local steps = flags.epochs * math.ceil(math.ceil(#train / flags.batch_size) / flags.accumulate)
steps = math.min(steps, given "max_steps" or steps)
local rate = given "learning_rate" or is_lora and 2e-4 or 2e-5
mx.io.make_folder(folder)
if is_gguf then mx.io.check_writable(flags.output) end
local checkpoint, has_stepped = folder .. "/checkpoint.safetensors", false
local is_resumed = flags.resume and mx.checkpoint.exists(checkpoint)
local is_trained, problem = errors.try(mx.fit, model, train, {
  epochs = flags.epochs,
  max_steps = given "max_steps",
  batch_size = flags.batch_size,
  accumulate = flags.accumulate,
  optimizer = "adamw",
  optimizer_params = {
    lr_scheduler = mx.lr_scheduler.CosineScheduler(steps + 1, rate, { warmup_steps = steps // 20 }),
    wd = 0.01,
    clip_global_norm = 1,
  },
  compile = { mirror = flags.mirror },
  validation = #validation > 0 and validation or nil,
  metrics = labels and "accuracy",
  log = folder .. "/log.csv",
  checkpoint = checkpoint,
  resume = flags.resume,
  on_step = function() has_stepped = true end,
})
local steps_done = is_trained and is_resumed and not has_stepped and mx.checkpoint.load(checkpoint).fit.step
if steps_done and steps_done > steps then
  is_trained, problem = false, ("this run is of %d steps, but its checkpoint has taken %d"):format(steps, steps_done)
end
if not is_trained then
  local advice = "\n'%s' is from an earlier run. To start anew, give another --output, or --no-resume to replace it."
  local is_refused = is_resumed and not has_stepped and type(problem) == "string"
  error(is_refused and problem .. advice:format(checkpoint) or problem, 0)
end

mx.amp.init "float32"
if is_lora then
  model:save_adapter(folder .. "/adapter")
  print(("saved %s/adapter"):format(folder))
end
if flags.merge then
  if is_lora then mx.nn.merge_lora(model) end
  for parameter in pairs(is_gguf and formats or {}) do
    if not parameter.format then parameter:quantize "q8_0" end -- Fewer bits would round away what was learnt.
  end
  model:save(flags.output)
  print("saved " .. flags.output)
end
