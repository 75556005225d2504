-- Tiny Whispers, whose window is one second. make_encoders.py recorded what is expected.
require "spec.support.assertions"
local mx = require "mx"
local ours = require "spec.models.encoders"
local shell = require "spec.support.shell"
local wav = require "spec.support.wav"
local json, nd = mx.json, mx.nd

local FIXTURES = "spec/fixtures/models/encoders/"

local scratch
before_each(function() scratch = shell.scratch() end)
after_each(function() local _ <close> = scratch end)

local function sound(count)
  local i = nd.arange(0, count, { dtype = "float64" })
  return (nd.sin(i * (0.1 + i * 2e-5)) * (1.1 + nd.sin(i / 900)) * (0.01 + i * 5e-6)):astype "float32"
end

local function load(name, options) return mx.models.load(FIXTURES .. name, options) end

local function transcripts(name) return json.decode(shell.read(FIXTURES .. name .. "/transcripts.json")) end

describe("Whisper", function()
  for _, name in ipairs { "whisper", "whisper_english" } do
    it(name .. " hears, scores and learns as transformers' does", function()
      local expected = nd.load(FIXTURES .. name .. "/expected.safetensors")
      for what, values in pairs(ours.speech(expected, FIXTURES .. name, sound(9000))) do
        assert.close(expected[what], values, 1e-4)
      end
    end)

    it(name .. " transcribes as transformers' does, also once it is saved", function()
      load(name):save(scratch.path)
      local model = mx.models.load(scratch.path)
      for _, expected in ipairs(transcripts(name)) do
        local actual = ours.transcript(model, sound(expected.count), expected.options)
        assert.same({ expected.ids, expected.text }, { actual.ids, actual.text })
        assert.same(expected.times or actual.times, actual.times)
      end
    end)
  end

  it("has nothing to say of silence, and passes over it", function()
    local model = load "whisper_english"
    for _, silence in ipairs { nd.zeros { 0 }, nd.zeros { 40000 }, shell.write(scratch "empty.wav", wav {}) } do
      assert.same({ "", { ids = {}, segments = {}, language = "en" } }, { model:transcribe(silence) })
    end
    local _, details = model:transcribe(nd.concat(nd.zeros { 33000 }, sound(9000), { dim = 0 }))
    assert.is_true(details.segments[1].start >= 2)
  end)

  it("takes the same memory for a sound ten times as long", function()
    local model = load "whisper_english"
    local function most_bytes(seconds)
      local piped, silence, most = wav(sound(9000), { claimed = 0x7ffff000 }), ("\0"):rep(32000 * seconds), 0
      local function measure()
        collectgarbage()
        most = math.max(most, mx.memory.stats().live)
      end
      model:transcribe(shell.write(scratch "long.wav", piped .. silence .. piped:sub(-18000)), { on_segment = measure })
      return most
    end
    assert.near(most_bytes(4), most_bytes(40), 300000) -- The samples alone would add 2.3 MB.
  end)

  it("takes a language by its code or name, or from generation_config", function()
    local model, french = load "whisper", transcripts "whisper"[5]
    assert.equal(french.text, (model:transcribe(sound(french.count), { language = "French" })))
    model.generation_config.language = "french"
    model:save(scratch.path)
    local text, details = mx.models.load(scratch.path):transcribe(sound(french.count))
    assert.same({ french.text, "fr" }, { text, details.language })
  end)

  it("ends the only segment of a short sound where the sound does", function()
    local model = load "whisper_english"
    local config = model.generation_config -- Unlike a trained model, it would write timestamps unasked.
    for id = config.no_timestamps_token_id, model.config.vocab_size - 1 do table.insert(config.suppress_tokens, id) end
    local segment = select(2, model:transcribe(sound(8000))).segments[1]
    assert.same({ 0, 0.5 }, { segment.start, segment.stop })
  end)

  it("takes the defaults that transformers' trainer adds to generation_config", function()
    local model, expected = load "whisper", transcripts "whisper"[1]
    for key, value in pairs {
      min_length = 0, do_sample = false, use_cache = true, early_stopping = false, num_beams = 1, temperature = 1.0,
      top_k = 50, top_p = 1.0, typical_p = 1.0, repetition_penalty = 1.0, length_penalty = 1.0,
      no_repeat_ngram_size = 0, encoder_no_repeat_ngram_size = 0, num_return_sequences = 1, output_scores = false,
      return_dict_in_generate = false, remove_invalid_values = false, epsilon_cutoff = 0.0, eta_cutoff = 0.0,
      encoder_repetition_penalty = 1.0, num_assistant_tokens = 20, num_assistant_tokens_schedule = "constant",
      assistant_confidence_threshold = 0.4, assistant_lookbehind = 10, target_lookbehind = 10, num_beam_groups = 1,
      diversity_penalty = 0.0,
    } do
      model.generation_config[key] = value
    end
    assert.equal(expected.text, (model:transcribe(sound(expected.count))))
  end)

  it("refuses by name what it cannot do", function()
    local model, samples = load "whisper", sound(100)
    assert.fails_with(function() model:transcribe(samples, { language = "xx" }) end, "'xx'; expected one of de, en, fr")
    assert.fails_with(function() load "whisper_english":transcribe(samples, { task = "translate" }) end, "'translate'")
    assert.fails_with(function() model:transcribe(samples / 0) end, "NaN or infinity")
    assert.fails_with(function() model:transcribe(nd.zeros { 2, 100 }) end, "got float32 (2, 100)")
    assert.fails_with(function() model:transcribe "README.md" end, "cannot load 'README.md': expected a WAV or FLAC")
    assert.fails_with(function() model:features(sound(20000)) end, "at most 1 seconds, got 1.25")
    model.generation_config.num_beams = 5
    assert.fails_with(function() model:transcribe(samples) end, "num_beams = 5")

    local augmenting = load("whisper", { config = { apply_spec_augment = true } })
    local function score() return augmenting(augmenting:features(samples):expand_dims(0), nd.zeros { 1, 2 }) end
    assert.same({ 1, 2, 156 }, score().shape)
    assert.fails_with(function() mx.autograd.record(score) end, "for training", "apply_spec_augment")
  end)

  it("prints text, times and JSON through mxlua -m transcribe", function()
    local expected = transcripts "whisper_english"[3]
    local path = shell.write(scratch "talk.wav", wav(sound(expected.count), { is_float = true }))
    local model = FIXTURES .. "whisper_english"
    local function transcribe(...) return shell.run { shell.mxlua, "-m", "transcribe", model, path, ... } end
    assert.same({ status = 0, out = expected.text .. "\n", err = "" }, transcribe())
    assert.equal(("[00:00:%05.2f - 00:00:%05.2f]"):format(table.unpack(expected.times[1])),
      transcribe "--timestamps".out:match "^%b[]")
    local object = json.decode(transcribe "--json".out)
    assert.same({ expected.text, "en", #expected.times }, { object.text, object.language, #object.segments })
    local failed = transcribe(scratch "absent.wav")
    assert.same({ 1, "" }, { failed.status, failed.out })
    assert.matches("cannot load '.*absent.wav'", failed.err)
  end)
end)
