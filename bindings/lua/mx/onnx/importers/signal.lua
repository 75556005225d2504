-- Importers of Fourier transforms, and of the windows and filters that go with them. Complex values are a last axis of
-- 2, and real ones a last axis of 1.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local np = require "mx.np"

local importers = {} ---@type table<string, mx.onnx.Importer>

---Its callers give it float64. In float32, the rounding errors of large bins would swamp the small ones, and could
---leave exact zeros there, whose phase a vocoder computes as 0 / 0.
local function transform(x, axis, length, is_inverse, is_onesided)
  local last = x.ndim - 1
  local parts = x.shape[last + 1]
  if axis == last or parts ~= 1 and parts ~= 2 then
    errors.raise("expected a last axis of 1 or 2 after axis %d, got shape %s", axis, x.shape)
  end
  local options, is_real = { n = length, axis = axis }, parts == 1
  if is_onesided and is_real == is_inverse then
    local wanted = is_inverse and "complex" or "real"
    errors.raise("expected %s input for a one-sided transform, got shape %s", wanted, x.shape)
  end
  if is_real then x = axes.drop(x, { last }) end
  if is_onesided then
    return is_inverse and nd.expand_dims(np.fft.irfft(x, options), last) or np.fft.rfft(x, options)
  end
  options.real = is_real
  return (is_inverse and np.fft.ifft or np.fft.fft)(x, options)
end

function importers.DFT(node)
  local preset = node.opset < 20 and node:int("axis", 1) or -2
  local is_inverse, is_onesided = node:flag "inverse", node:flag "onesided"
  return function(x, length, given)
    local axis = axes.resolve(known.number(given) or preset, x.ndim)
    local y = transform(common.cast(x, "float64"), axis, known.number(length), is_inverse, is_onesided)
    return common.cast(y, x.dtype)
  end
end

function importers.STFT(node)
  local is_onesided = node:flag("onesided", true)
  common.settings(node, 3)
  return function(signal, frame_step, window, frame_length)
    if signal.ndim == 2 then signal = nd.expand_dims(signal, 2) end -- As PyTorch exports it.
    common.check_rank("signal", signal, 3)
    local total = signal.shape[2]
    local step, length = known.number(frame_step), known.number(frame_length) or window and window.size or total
    if step < 1 or length < 1 or length > total or window and window.size ~= length then
      errors.raise("cannot cut %d samples into windows of %d every %d", total, window and window.size or length, step)
    end
    local starts = common.steps((total - length) // step + 1, signal) * step
    local frames = nd.take(common.cast(signal, "float64"), nd.expand_dims(starts, 1) + common.steps(length, signal), 1)
    if window then frames = frames * common.along(common.cast(window, "float64"), 0, 2) end
    return common.cast(transform(frames, 2, length, false, is_onesided), signal.dtype)
  end
end

---A window that is a sum of cosines with these coefficients.
local function cosine_sum(node, ...)
  local coefficients, is_periodic = { ... }, node:flag("periodic", true)
  local dtype = node:dtype("output_datatype", "float32")
  return function(size)
    local length = known.number(size)
    local angles = common.steps(length, size, "float64") * (2 * math.pi / (is_periodic and length or length - 1))
    local window = nd.zeros_like(angles)
    for k, coefficient in ipairs(coefficients) do window = window + nd.cos(angles * (k - 1)) * coefficient end
    return common.cast(window, dtype)
  end
end

function importers.HannWindow(node) return cosine_sum(node, 0.5, -0.5) end

function importers.BlackmanWindow(node) return cosine_sum(node, 0.42, -0.5, 0.08) end

function importers.HammingWindow(node)
  if node.opset < 29 then return cosine_sum(node, 25 / 46, -21 / 46) end
  return cosine_sum(node, node:float("alpha", 0.54), -node:float("beta", 0.46))
end

---Triangles whose corners are whole bins, evenly spaced in mels.
function importers.MelWeightMatrix(node)
  local dtype = node:dtype("output_datatype", "float32")
  common.settings(node, 4, 5)
  return function(bands, length, rate, lowest, highest)
    local count, size = known.number(bands), known.number(length)
    local low, high = math.log(1 + known.number(lowest) / 700), math.log(1 + known.number(highest) / 700)
    local hertz = nd.expm1(common.steps(count + 2, bands, "float64") * ((high - low) / (count + 2)) + low) * 700
    local corners = nd.floor(hertz * (size + 1) / known.number(rate))
    local function corner(i) return common.slice(corners, 0, i, i + count) end
    local offsets = nd.expand_dims(common.steps(size // 2 + 1, bands, "float64"), 1) - corner(1)
    local widths = np.where(offsets:lt(0), corner(1) - corner(0), corner(2) - corner(1))
    return common.cast(nd.relu(1 - nd.abs(offsets) / widths:maximum(1)), dtype)
  end
end

return importers
