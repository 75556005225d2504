-- Importers of convolutions.
local common = require "mx.onnx.importers.common"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local window = require "mx.onnx.importers.window"

local importers = {} ---@type table<string, mx.onnx.Importer>

local lengths = common.lengths

local function options_for(w, pad, filters, groups)
  local options = { kernel = w.kernel, stride = w.strides, dilate = w.dilations, pad = pad }
  options.num_filter, options.num_group = filters, groups
  return options
end

---Calls an operator whose last input is an optional bias.
local function apply(operator, inputs, bias, options)
  options.no_bias = not bias
  inputs[#inputs + 1] = bias
  inputs[#inputs + 1] = options
  return operator(table.unpack(inputs))
end

function importers.Conv(node)
  local window_of, groups = window.read(node), node:int("group", 1)
  return function(x, weight, bias)
    local w = window_of(x, lengths(weight, 2))
    local padded, pad = window.even_out(x, w, 0)
    return apply(nd.Convolution, { padded, weight }, bias, options_for(w, pad, weight.shape[1], groups))
  end
end

---Here padding is what is cut from the result, and `output_padding` gives some back at the far end.
function importers.ConvTranspose(node)
  local window_of, groups = window.read(node), node:int("group", 1)
  local output_padding, output_shape = node:ints("output_padding", false), node:ints("output_shape", false)
  return function(x, weight, bias)
    local w = window_of(x, lengths(weight, 2))
    local count = #w.kernel
    local extra = output_padding or common.repeated(count, 0)
    local target = output_shape and (#output_shape == count + 2 and { table.unpack(output_shape, 3) } or output_shape)
    common.check_count("output_padding", extra, count)
    common.check_count("output_shape", target or extra, count)
    local before, after, adj, is_direct = {}, {}, {}, true
    for i, length in ipairs(lengths(x, 2)) do
      local whole = w.strides[i] * (length - 1) + w.extents[i]
      local wanted = target and target[i] or w.auto_pad:find "SAME" and length * w.strides[i]
      if wanted then window.share_padding(w, i, whole + extra[i] - wanted) end
      before[i], after[i] = -w.before[i], wanted and wanted + w.before[i] - whole or extra[i] - w.after[i]
      adj[i] = after[i] - before[i]
      is_direct = is_direct and adj[i] >= 0 and adj[i] < w.strides[i] and whole > 2 * w.before[i]
    end
    local options = options_for(w, is_direct and w.before or nil, weight.shape[2] * groups, groups)
    options.adj = is_direct and adj or nil
    if is_direct then return apply(nd.Deconvolution, { x, weight }, bias, options) end
    local y = window.pad(apply(nd.Deconvolution, { x, weight }, nil, options), before, after, 0)
    return bias and y + common.along(bias, 1, y.ndim) or y
  end
end

function importers.DeformConv(node)
  local window_of, groups, offset_groups = window.read(node), node:int("group", 1), node:int("offset_group", 1)
  return function(x, weight, offset, bias, mask)
    local w = window_of(x, lengths(weight, 2))
    local padded, pad = window.even_out(x, w, 0)
    local options = options_for(w, pad, weight.shape[1], groups)
    options.num_deformable_group = offset_groups
    mask = mask or nd.ones_like(common.slice(offset, 1, 0, offset.shape[2] // 2))
    return apply(nd.contrib.ModulatedDeformableConvolution, { padded, offset, mask, weight }, bias, options)
  end
end

function importers.Col2Im(node)
  local strides, dilations, pads = node:ints("strides", {}), node:ints("dilations", {}), node:ints("pads", false)
  return function(x, image_shape, block_shape)
    local image = known.list(image_shape)
    local ends, size, before, after = pads or common.repeated(2 * #image, 0), {}, {}, {}
    common.check_count("pads", ends, 2 * #image)
    for i, length in ipairs(image) do
      size[i], before[i], after[i] = length + ends[i] + ends[#image + i], -ends[i], -ends[#image + i]
    end
    local options = { output_size = size, kernel = known.list(block_shape), stride = strides, dilate = dilations }
    return window.pad(nd.col2im(x, options), before, after, 0)
  end
end

function importers.CausalConvWithState(node)
  local dilation = node:int("dilation", 1)
  local is_gated = node:choice("activation", "none", common.words "none silu swish") ~= "none"
  return function(x, weight, bias, past)
    common.check_rank("input", x, 3)
    common.check_rank("weight", weight, 3)
    local batch, channels, length = table.unpack(x.shape)
    local history = (weight.shape[3] - 1) * dilation
    local joined = nd.concat(past or common.full({ batch, channels, history }, 0, x), x, { dim = 2 })
    local present = common.slice(joined, 2, length, length + history)
    if length == 0 then return x, present end
    local w = { kernel = { weight.shape[3] }, dilations = { dilation } }
    local y = apply(nd.Convolution, { joined, weight }, bias, options_for(w, nil, channels, channels))
    return is_gated and nd.contrib.silu(y) or y, present
  end
end

return importers
