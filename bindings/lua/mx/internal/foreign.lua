-- What PyTorch, NumPy, JAX and Keras call things that have another name here. It loads when a name is not found.
local core = require "mx.core"
local tables = require "mx.internal.tables"

local foreign = {}

---@param rows table<string, string> By our names, the foreign ones. Both have spaces between.
---@return table<string, string>
local function by_foreign_name(rows)
  local found = {}
  for ours, theirs in pairs(rows) do
    for name in theirs:gmatch "%S+" do found[name:lower()] = ours end
  end
  return found
end

-- A name is suggested only where it exists, so one table serves layers, functions, methods and options. Where a key has
-- several, the first that exists is taken.
local RENAMED = by_foreign_name {
  -- Layers, losses, schedules and initializers
  Dense = "Linear LazyLinear FullyConnected",
  Block = "Module Layer Model",
  Sequential = "ModuleList",
  BatchNorm = "BatchNorm1d BatchNorm2d BatchNorm3d BatchNormalization",
  InstanceNorm = "InstanceNorm1d InstanceNorm2d InstanceNorm3d",
  LayerNorm = "LayerNormalization",
  Conv1DTranspose = "ConvTranspose1d",
  Conv2DTranspose = "ConvTranspose2d",
  Conv3DTranspose = "ConvTranspose3d",
  MaxPool2D = "MaxPooling2D",
  AvgPool2D = "AveragePooling2D",
  GlobalAvgPool1D = "AdaptiveAvgPool1d GlobalAveragePooling1D",
  GlobalAvgPool2D = "AdaptiveAvgPool2d GlobalAveragePooling2D",
  GlobalMaxPool2D = "AdaptiveMaxPool2d GlobalMaxPooling2D",
  PixelShuffle2D = "PixelShuffle",
  SoftmaxCrossEntropyLoss = "CrossEntropyLoss NLLLoss CategoricalCrossentropy SparseCategoricalCrossentropy",
  SigmoidBCELoss = "BCELoss BCEWithLogitsLoss BinaryCrossentropy",
  L2Loss = "MSELoss MeanSquaredError",
  L1Loss = "MAELoss MeanAbsoluteError",
  HuberLoss = "SmoothL1Loss",
  TripletLoss = "TripletMarginLoss",
  FactorScheduler = "StepLR ExponentialLR",
  MultiFactorScheduler = "MultiStepLR",
  CosineScheduler = "CosineAnnealingLR",
  PolyScheduler = "PolynomialLR LinearLR",
  MSRAPrelu = "Kaiming kaiming_normal kaiming_normal_ kaiming_uniform kaiming_uniform_ HeNormal he_normal",
  Xavier = "Glorot GlorotUniform glorot_uniform xavier_uniform xavier_uniform_ xavier_normal xavier_normal_",
  ArrayDataset = "TensorDataset",
  ImageFolderDataset = "ImageFolder",
  -- Modules and functions
  np = "numpy",
  optimizer = "optim optimizers",
  loss = "losses",
  compile = "jit",
  pause = "no_grad",
  seed = "manual_seed",
  array = "tensor Tensor from_numpy as_tensor",
  concatenate = "cat",
  trapezoid = "trapz",
  isin = "in1d",
  prod = "product",
  uniform = "rand",
  index_add = "scatter_add add_at segment_sum",
  -- Fields and methods of arrays
  reshape = "view",
  transpose = "permute",
  expand_dims = "unsqueeze",
  clip = "clamp clamp_",
  size = "numel nelement",
  copy = "clone contiguous",
  totable = "tolist asnumpy",
  astype = "float double half long int to type",
  as_in_context = "cuda cpu to_device",
  attach_grad = "requires_grad requires_grad_",
  take = "index_select",
  take_along_axis = "gather take_along_dim",
  put_along_axis = "scatter scatter_",
  matmul = "mm bmm",
  broadcast_to = "expand",
  broadcast_like = "expand_as",
  ["repeat"] = "repeat_interleave",
  split = "chunk",
  unstack = "unbind",
  T = "t",
  -- Options
  ["axis ndim"] = "dim",
  ctx = "device",
  ddof = "unbiased correction",
  units = "out_features",
  in_units = "in_features",
  channels = "out_channels filters",
  in_channels = "num_features num_channels normalized_shape",
  input_dim = "num_embeddings",
  output_dim = "embedding_dim",
  use_bias = "bias",
  rate = "p",
  epsilon = "eps",
  pool_size = "kernel_size",
  heads = "num_heads nhead",
  causal = "is_causal",
  mask = "attn_mask",
  key_mask = "key_padding_mask attention_mask",
  layout = "batch_first",
  learning_rate = "lr",
  wd = "weight_decay",
  beta1 = "betas",
  last_batch = "drop_last",
  batchify_fn = "collate_fn",
  ignore_label = "ignore_index",
  validation = "validation_data",
  max_tokens = "max_new_tokens",
}

local ACTIVATION = "write nn.Activation \"%s\""

-- Where there is more to say than a name. The keys are namespaces, with "array" for the methods of arrays.
local ADVICE = {
  nn = {
    Linear = "did you mean 'Dense'? It takes only the number of outputs",
    ReLU = ACTIVATION:format "relu",
    Sigmoid = ACTIVATION:format "sigmoid",
    Softplus = ACTIVATION:format "softrelu",
    Tanh = ACTIVATION:format "tanh",
    Softmax = "call x:softmax(), or put it in an nn.Lambda",
    functional = "those are the operators of mx.nd",
  },
  array = by_foreign_name {
    ["write x + y, x - y, x * y, x / y or x ^ y"] = "add sub mul div pow add_ sub_ mul_ div_",
    ["write np.where(mask, value, x), or x[mask] = value"] = "masked_fill masked_fill_",
    ["write x[mask]"] = "masked_select",
    ["write x[{}] = value"] = "fill fill_ zero_",
    ["did you mean 'totable'?"] = "numpy",
  },
  np = by_foreign_name {
    ["complex values are a last axis of 2: see np.fft"] = "complex64 complex128 angle",
    ["the integer dtypes are int8, uint8, int32 and int64"] = "int long int16 uint16 uint32 uint64",
    ["the float dtypes are float16, bfloat16, float32 and float64"] = "float double half single float_",
    ["did you mean 'mx.vmap'?"] = "vectorize apply_along_axis",
  },
  mx = { gluon = "its modules are mx.nn, mx.loss, mx.data and mx.Trainer" },
}

-- Where else to look for a name that a namespace lacks.
local NEIGHBOURS = {
  array = { "np" },
  mx = { "np", "autograd", "random" },
  nd = { "np", "np.linalg", "random" },
  nn = { "loss" },
  np = { "nd", "np.linalg", "np.random" },
  sym = { "np" },
}

---Our name for a foreign one, if it is among those that are known.
---@param name string
---@param known string[]
---@return string?
function foreign.rename(name, known)
  for ours in (RENAMED[name:lower()] or ""):gmatch "%S+" do
    if tables.set(known)[ours] then return ours end
  end
end

---@param path string Such as "np.linalg".
---@return string[]
local function names_in(path)
  local space = require "mx"
  for part in path:gmatch "[^.]+" do space = space[part] end
  return tables.sorted_keys(space, "string")
end

---How a message about an unknown member ends, or "". What another library means by the name comes before a slip of
---the keyboard: `view` is `reshape`, though `sign` is nearer.
---@param title string The namespace, or "array" for the fields and methods of arrays.
---@param name string
---@param known string[]
---@param is_strict? boolean A slip counts only in a long name, and changes its length by two letters at most.
---@return string
function foreign.hint(title, name, known, is_strict)
  local advice = (ADVICE[title] or {})[name]
  if advice then return "; " .. advice end
  local names, prefixes = tables.join(known), {}
  for _, own in ipairs(known) do prefixes[own] = "" end
  for _, path in ipairs(NEIGHBOURS[title] or {}) do
    for _, other in ipairs(names_in(path)) do
      if not prefixes[other] then names[#names + 1], prefixes[other] = other, path .. "." end
    end
  end
  local found = foreign.rename(name, known) or prefixes[name] and name or foreign.rename(name, names)
  if not found then
    found = core.suggest(name, title == "mx" and known or names)
    if found and is_strict and (#name < 5 or math.abs(#found - #name) > 2) then return "" end
  end
  return found and ("; did you mean '%s%s'?"):format(prefixes[found], found) or ""
end

-- What code asks of any table, to learn whether it is an array.
local PROBES = tables.set "dtype ndim shape size"

---For a namespace in which programs may test for a member. An unknown one is nil, unless it is clear what was meant.
---@param title string
---@param name any
---@param known string[]
function foreign.refuse_if_meant(title, name, known)
  if type(name) ~= "string" or name:find "^_" or PROBES[name] then return end
  local hint = foreign.hint(title, name, known, true)
  if hint ~= "" then core.raise(("there is no %s.%s%s"):format(title, name, hint)) end
end

return foreign
