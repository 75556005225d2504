-- mx.audio: WAV and FLAC files as arrays of float32 samples, where full scale is 1. Channels are averaged into one.
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local nd = require "mx.nd"

---@class mx.audio
local audio = {}

local PATH, RATE = { "path", arguments.string }, { "rate", arguments.between(1, 1 << 24), false }
local PIECE = 1 << 18

---Goes through a file of any length in bounded memory: `for samples, rate in mx.audio.pieces(path, 16000) do`.
---@param ... any path; size, the length of every piece but the last; rate, in samples a second, by default the file's
---@return fun(): mx.NDArray?, integer? next_piece
---@return nil, nil, userdata file For the loop to close.
function audio.pieces(...)
  local given = arguments.read("audio.pieces", { PATH, { "size", arguments.count }, RATE }, ...)
  local file, rate = core.open_audio(given.path, given.rate or 0)
  local function next_piece()
    local samples, count = file:read(given.size)
    if count > 0 then return samples[{ { 1, count } }], rate end
  end
  return next_piece, nil, nil, file
end

---Reads a whole file: `samples, rate = mx.audio.read(path, {rate = 16000})`.
---@param ... any path; rate, in samples a second, by default the file's
---@return mx.NDArray samples
---@return integer rate
function audio.read(...)
  local given = arguments.read("audio.read", { PATH, RATE }, ...)
  local file <close>, rate = core.open_audio(given.path, given.rate or 0)
  local pieces = {}
  repeat
    local samples, count = file:read(PIECE)
    if count > 0 then pieces[#pieces + 1] = samples[{ { 1, count } }] end
  until count < PIECE
  return #pieces > 0 and nd.concat(pieces, { dim = 0 }) or nd.zeros { 0 }, rate
end

return audio
