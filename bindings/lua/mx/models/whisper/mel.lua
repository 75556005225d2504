-- Whisper's log-mel features, for a sound of any length in bounded memory.
--
-- A frame is 400 samples under a Hann window, centred on every 160th sample, with the sound mirrored at its ends. Its
-- power spectrum comes from a product with the Fourier basis, and triangular filters on Slaney's mel scale add that up
-- into bins. Their logarithms are cut off 80 dB below the loudest bin of the whole sound, so a long one is read twice.
local audio = require "mx.audio"
local configuration = require "mx.models.configuration"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"

---@alias mx.Sound string|mx.NDArray The path of a WAV or FLAC file, or float samples at 16,000 a second.

local RATE, LENGTH, HOP = 16000, 400, 160
local HALF, FREQUENCIES = LENGTH // 2, LENGTH // 2 + 1
local LEAST_POWER, DECADES = 1e-10, 8
local SILENCE = -7 -- The logarithm of a bin's power for a tone at -94 dB, which is below one step of 16 bits.
local DOUBLE = { dtype = "float64" } -- Mixed precision leaves it alone, and quiet bins keep their digits.

local mel = {}

---@param frames integer
---@return number
function mel.seconds(frames) return frames * HOP / RATE end

---Refuses the configuration of a feature extractor that would give other features than these.
---@param config table
---@param bins integer
---@param frames integer In the encoder's window.
---@param subject string
function mel.check(config, bins, frames, subject)
  configuration.settings(config, {
    settings = {},
    fixed = {
      feature_extractor_type = "WhisperFeatureExtractor",
      feature_size = bins,
      sampling_rate = RATE,
      n_fft = LENGTH,
      hop_length = HOP,
      chunk_length = mel.seconds(frames),
      padding_side = "right",
      padding_value = 0,
      dither = 0,
    },
    harmless = "n_samples nb_max_frames mel_filters return_attention_mask processor_class _processor_class",
  }, subject)
end

-- Slaney's scale is linear up to 1,000 Hz, which is 15 mels, and logarithmic above.
local KNEE_HERTZ, KNEE_MELS, LOG_STEP = 1000, 15, math.log(6.4) / 27

local function hertz_of(mels)
  return KNEE_HERTZ * (mels < KNEE_MELS and mels / KNEE_MELS or math.exp(LOG_STEP * (mels - KNEE_MELS)))
end

---@param bins integer
---@return mx.NDArray filters (bins, frequencies), each of the same area.
local function mel_filters(bins)
  local step, corners = (KNEE_MELS + math.log(RATE / 2 / KNEE_HERTZ) / LOG_STEP) / (bins + 1), {}
  for i = 0, bins + 1 do corners[i + 1] = { hertz_of(i * step) } end
  corners = nd.array(corners, DOUBLE)
  local low, peak, high = corners[{ { 1, -3 } }], corners[{ { 2, -2 } }], corners[{ { 3, -1 } }]
  local hertz = nd.arange(FREQUENCIES, DOUBLE) * (RATE / LENGTH)
  return ((hertz - low) / (peak - low)):minimum((high - hertz) / (high - peak)):maximum(0) * 2 / (high - low)
end

---@return mx.NDArray basis (2 * frequencies, length): cosines and then sines, under the window.
local function fourier_basis()
  local phases = nd.arange(LENGTH, DOUBLE) * (2 * math.pi / LENGTH)
  local angles = nd.arange(FREQUENCIES, DOUBLE):expand_dims(1) * phases
  return nd.concat(angles:cos(), angles:sin(), { dim = 0 }) * (1 - phases:cos()) / 2
end

---@param sound mx.Sound
---@param size integer
---@return function, any, any, any iterator Over pieces of that size, of which the last may be shorter.
local function pieces(sound, size)
  if type(sound) == "string" then return audio.pieces(sound, size, RATE) end
  if not (core.is_array(sound) and sound.ndim == 1 and sound.dtype:find "float") then
    errors.raise("expected a WAV or FLAC file's path, or floats shaped (samples), got %s", errors.show_array(sound))
  end
  local last = 0
  return function()
    local first = last + 1
    last = math.min(last + size, #sound)
    return first <= last and sound[{ { first, last } }]:as_in_context(core.cpu()) or nil
  end
end

---Calls `visit` with the logarithms of the bins' powers, as (frames, bins), for one run of frames after another. A
---sound that is shorter than the window is filled up with silence, and an empty one has no frames.
---@param sound mx.Sound
---@param bins integer
---@param window integer In frames.
---@param visit fun(powers: mx.NDArray)
---@return number seconds The sound's own length.
local function each_run(sound, bins, window, visit)
  local basis, filters, frames_left, length = fourier_basis(), mel_filters(bins), 0, 0
  local pending ---@type mx.NDArray? The samples from the start of the next frame on.
  local function emit(count)
    if count == 0 or not pending then return end
    local used = pending[{ { 1, (count - 1) * HOP + LENGTH } }]:reshape { 1, 1, -1 }
    local squares = nd.dot(basis, nd.im2col(used, { kernel = { LENGTH }, stride = { HOP } })[1]):square()
    local powers = nd.dot(filters, squares:reshape { 2, FREQUENCIES, count }:sum(0)):transpose()
    pending, frames_left = pending[{ { count * HOP + 1, -1 } }], frames_left - count
    visit(powers:maximum(LEAST_POWER):log10():astype "float32")
  end
  for piece in pieces(sound, window * HOP) do
    local samples = piece:astype "float64"
    length = length + #samples
    if not pending then
      samples = nd.concat(samples, nd.zeros({ window * HOP - #samples }, DOUBLE), { dim = 0 })
      pending = samples[{ { 2, HALF + 1 } }]:flip(0)
    end
    pending, frames_left = nd.concat(pending, samples, { dim = 0 }), frames_left + #samples // HOP
    emit((#pending - LENGTH) // HOP + 1)
  end
  pending = pending and nd.concat(pending, pending[{ { -HALF - 1, -2 } }]:flip(0), { dim = 0 })
  emit(frames_left)
  return length / RATE
end

---@param powers mx.NDArray (frames, bins)
---@param loudest number
---@param window integer
---@return mx.NDArray features (bins, window), with zeros after the last frame.
local function normalize(powers, loudest, window)
  local features = (powers:maximum(loudest - DECADES) + 4) / 4
  return nd.concat(features, nd.zeros { window - #powers, powers.shape[2] }, { dim = 0 }):transpose()
end

---@return number loudest
---@return integer frames
---@return mx.NDArray? powers All of them, if they fit the window.
---@return number seconds
local function survey(sound, bins, window)
  local loudest, frames, runs = math.log(LEAST_POWER, 10), 0, {}
  local seconds = each_run(sound, bins, window, function(powers)
    local top = powers:max():item()
    if top - top ~= 0 then errors.raise "expected finite samples, got NaN or infinity" end
    loudest, frames = math.max(loudest, top), frames + #powers
    if frames <= window then runs[#runs + 1] = powers end
  end)
  return loudest, frames, frames == window and nd.concat(runs, { dim = 0 }) or nil, seconds
end

---@param sound mx.Sound
---@param bins integer
---@param window integer
---@return mx.NDArray features (bins, window)
function mel.of_window(sound, bins, window)
  local loudest, frames, powers = survey(sound, bins, window)
  if frames > window then
    errors.raise("features: expected at most %g seconds, got %g", mel.seconds(window), mel.seconds(frames))
  end
  return normalize(powers or nd.full({ window, bins }, loudest), loudest, window)
end

---@class mx.models.Window
---@field features mx.NDArray (bins, window)
---@field start integer Its first frame's place in the sound, from 0.
---@field frames integer How many of its frames the sound fills. A short sound fills all, with the silence after it.
---@field is_whole boolean Whether the sound fits one window.
---@field seconds number The length of the whole sound.

---Moves a window over a sound, and passes over those that hold only silence.
---@param sound mx.Sound
---@param bins integer
---@param window integer
---@param visit fun(window: mx.models.Window): integer Says by how many frames to move on, from 1.
function mel.slide(sound, bins, window, visit)
  local loudest, total, whole, seconds = survey(sound, bins, window)
  local start, pending = 0, nd.zeros { 0, bins }
  local function add(powers)
    pending = nd.concat(pending, powers, { dim = 0 })
    while #pending >= math.max(math.min(window, total - start), 1) do
      local seen = pending[{ { 1, math.min(window, #pending) } }]
      local step = seen:max():item() < SILENCE and #seen or math.min(#seen, visit {
        features = normalize(seen, loudest, window),
        start = start,
        frames = #seen,
        is_whole = whole ~= nil,
        seconds = seconds,
      })
      start, pending = start + step, pending:slice_axis(0, step, #pending)
    end
  end
  if whole then add(whole) else each_run(sound, bins, window, add) end
end

return mel
