require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local wav = require "spec.support.wav"
local audio, nd = mx.audio, mx.nd

local FLAC = "spec/fixtures/audio/tone.flac"

local scratch
before_each(function() scratch = shell.scratch() end)
after_each(function() local _ <close> = scratch end)

local function tone(hertz, rate, count)
  return (nd.sin(nd.arange(0, count, { dtype = "float64" }) * (2 * math.pi * hertz / rate)) / 2):astype "float32"
end

local function read(bytes, ...) return audio.read(shell.write(scratch "sound", bytes), ...) end

---The same sound in WAV's format for large files, whose lengths are in a chunk of their own.
local function as_rf64(bytes)
  local lengths = ("<i8i8i8I4"):pack(#bytes + 28, #bytes - 44, (#bytes - 44) // 2, 0)
  return ("<c4i4c4 c4s4"):pack("RF64", -1, "WAVE", "ds64", lengths) .. bytes:sub(13, 40) .. "\xff\xff\xff\xff" ..
      bytes:sub(45)
end

describe("mx.audio", function()
  it("reads FLAC and 24-bit WAV at their own rates", function()
    local samples, rate = audio.read(FLAC)
    assert.equal(22050, rate)
    assert.close(tone(440, 22050, 5513), samples, 1e-4)
    assert.close(samples, read("ID3\3\0\0\0\0\1\2" .. ("\0"):rep(130) .. shell.read(FLAC)), 0)
    assert.close(tone(440, 8000, 2000), audio.read "spec/fixtures/audio/tone.wav", 1e-6)
  end)

  it("reads RF64", function() assert.close({ 0.5, -0.5 }, read(as_rf64(wav { 0.5, -0.5 })), 0) end)

  it("averages the channels", function()
    assert.close({ 0.375, -0.25 }, read(wav({ 0.5, 0.25, -0.5, 0 }, { channels = 2 })), 0)
  end)

  it("resamples in both directions, and removes what the new rate cannot hold", function()
    local inner = { { 200, 7800 } } -- The filter rings at the ends.
    for _, rate in ipairs { 8000, 44100, 48000 } do
      local sound = tone(440, rate, rate // 2) + (rate > 20000 and tone(10000, rate, rate // 2) / 2 or 0)
      local samples = read(wav(sound, { rate = rate, is_float = true }), 16000)
      assert.near(8000, #samples, 1)
      assert.close(tone(440, 16000, 8000)[inner], samples[inner], 1e-4)
    end
    assert.fails_with(function() read(wav({ 0 }, { rate = 50 }), 16000) end, "factor of 256 of 16000, got 50")
  end)

  it("gives the same samples in pieces", function()
    local pieces = {}
    for samples, rate in audio.pieces(FLAC, 1500, 16000) do
      assert.equal(16000, rate)
      pieces[#pieces + 1] = samples
    end
    assert.same({ 3, 1500 }, { #pieces, #pieces[2] })
    assert.close(audio.read(FLAC, 16000), nd.concat(pieces, { dim = 0 }), 1e-7)
  end)

  it("reads a file with no samples, and one that was written to a pipe", function()
    assert.equal(0, #read(wav({}, { rate = 44100 }), 16000))
    assert.close({ 0.5, -0.5 }, read(wav({ 0.5, -0.5 }, { claimed = 0x7ffff000 })), 0)
  end)

  it("refuses a damaged file by name, and keeps none open", function()
    local whole, flac = wav(tone(440, 16000, 5000)), shell.read(FLAC)
    local tagged = whole:sub(1, 36) .. ("<c4s4x"):pack("JUNK", "odd") .. whole:sub(37)
    assert.equal(5000, #read(tagged))
    local function open_files() return #require "pl.dir".getfiles "/proc/self/fd" end
    local before = open_files()
    for bytes, reason in pairs {
      [""] = "got an empty file",
      ["ID3\3" .. ("\0"):rep(40)] = "expected a WAV or FLAC file, got an MP3 file",
      [whole:sub(1, 30)] = "cut short or damaged",
      [whole:sub(1, -3)] = "says 10000 bytes of samples, but the file has 10042",
      [tagged:sub(1, -3)] = "says 10000 bytes of samples",
      [as_rf64(whole):sub(1, -3)] = "says 10000 bytes of samples",
      [as_rf64(whole):sub(1, 5000)] = "says 10000 bytes of samples, but the file has 5000",
      [wav(tone(440, 16000, 5000), { claimed = 0 })] = "says 0 bytes of samples",
      [wav({ 0, 0 / 0 }, { is_float = true })] = "NaN",
      [flac:sub(1, -100)] = "cut short or damaged",
      [flac:sub(1, 999) .. "noise" .. flac:sub(1005)] = "cut short or damaged",
    } do
      assert.fails_with(function() read(bytes) end, "cannot load '" .. scratch "sound", reason)
    end
    assert.is_true(open_files() <= before)
    assert.fails_with(function() audio.read(scratch.path) end, "got a folder")
  end)
end)
