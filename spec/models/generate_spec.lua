-- model:generate. Expected tokens come from whole forward passes, which language_spec.lua holds to transformers', or
-- from models whose weights are set by hand.
require "spec.support.assertions"
local join = require "mx.internal.tables".join
local mx = require "mx"
local shell = require "spec.support.shell"
local load, nd = mx.models.load, mx.nd

local FIXTURES = "spec/fixtures/models/"
local tokenizer = mx.text.Tokenizer(FIXTURES .. "gpt2")

local function decoder(kind) return load(FIXTURES .. "decoders/" .. kind) end

local function new_ids(model, prompt, options)
  options.stop = options.stop or {}
  return (select(2, model:generate(prompt, options)))
end

---The greedy tokens, with no cache.
local function recomputed(model, prompt, count)
  local ids = {}
  for i = 1, count do
    ids[i] = model(nd.array { join(prompt, ids) })[1][-1]:argmax { axis = 0, dtype = "int32" }:item()
  end
  return ids
end

local function pattern(length) return (nd.arange(length, { dtype = "int32" }) * 7 % 47):totable() end

local function blank(tokens)
  return mx.models.from_config({
    model_type = "gpt2",
    vocab_size = tokens,
    n_positions = 32,
    n_embd = 32,
    n_head = 1,
    n_layer = 1,
    tie_word_embeddings = false,
    initializer_range = 0,
    eos_token_id = 0,
    bos_token_id = 0,
  }, { tokenizer = tokens == tokenizer.size and tokenizer or nil })
end

---A model that follows any one token with these, whatever they are.
local function parrot(ids)
  local model = blank(tokenizer.size)
  model.transformer.wpe.weight:set_data(nd.eye(32))
  for position, id in ipairs(ids) do model.lm_head.weight:data()[{ id + 1, position }] = 1 end
  return model
end

---A model whose scores never change.
local function constant(scores)
  local model = blank(#scores)
  model.transformer.ln_f.bias:data()[1] = 1
  model.lm_head.weight:data()[{ {}, 1 }] = nd.array(scores)
  return model
end

---A token for each byte.
local function spelled(text)
  local ids = {}
  for i = 1, #text do ids[i] = tokenizer:encode(text:sub(i, i))[1] end
  return ids
end

describe("generate", function()
  it("reads a long prompt in chunks, and scores only its last token", function()
    local model, prompt, shapes = decoder "llama", pattern(530), {}
    local expected = recomputed(model, prompt, 2)
    model.model.layers[1]:register_forward_hook(function(_, inputs) table.insert(shapes, inputs[1].shape[2]) end)
    model.lm_head:register_forward_hook(function(_, inputs) assert.equal(1, inputs[1].shape[2]) end)
    local ids = new_ids(model, prompt, { max_tokens = 20 })
    assert.same(expected, { ids[1], ids[2] })
    assert.same({ 512, 18, 1 }, shapes) -- The Lua of a step runs once.
  end)

  it("gives a batch the tokens of one prompt at a time, though some end early", function()
    local prompts = { { 3 }, pattern(9), { 5, 6, 7 } }
    for _, kind in ipairs { "mistral", "gpt2" } do
      local model = decoder(kind)
      local early = recomputed(model, prompts[3], 3)[3]
      for _, options in ipairs { { stop = { early } }, { top_p = 0.9, seed = 5, stop = {} } } do
        options.max_tokens = 26
        local _, ids, reasons = model:generate(prompts, options)
        for i, prompt in ipairs(prompts) do
          assert.same({ select(2, model:generate(prompt, options)) }, { ids[i], reasons[i] })
        end
      end
    end
  end)

  it("stops when the context is full, or slides on from its later half", function()
    local model, prompt = decoder "gpt2", pattern(31)
    local _, ids, reason = model:generate(prompt, { stop = {} })
    assert.same({ recomputed(model, prompt, 2), "context" }, { ids, reason })
    local half = { table.unpack(join(prompt, ids), 18) }
    assert.same(join(ids, recomputed(model, half, 3)), new_ids(model, prompt, { max_tokens = 5, slide = true }))
    local long = pattern(40)
    assert.fails_with(function() model:generate(long) end, "40 tokens", "context is 32")
    assert.same(recomputed(model, { table.unpack(long, 9) }, 1), new_ids(model, long, { max_tokens = 1, slide = true }))
  end)

  it("frees its cache and its plans as it returns, without waiting for a collection", function()
    local model = decoder "llama"
    new_ids(model, pattern(100), { max_tokens = 3, on_token = function() collectgarbage() end }) -- They grow old.
    local kept = mx.memory.stats().live
    collectgarbage()
    assert.is_true(kept - mx.memory.stats().live < 10000)
  end)

  it("neither records nor drops out inside a training scope", function()
    local model = decoder "gpt2"
    local expected = recomputed(model, { 1, 2 }, 6)
    assert.same(expected, mx.autograd.record(function() return new_ids(model, { 1, 2 }, { max_tokens = 6 }) end))
  end)

  it("follows generation_config.json, or refuses it", function()
    local scratch <close> = shell.scratch()
    local model = parrot { 5, 6, 7, 8 }
    model.generation_config = { eos_token_id = { 9, 8 }, do_sample = false, temperature = 100 }
    model:save(scratch.path)
    model = load(scratch.path)
    assert.same({ { 5, 6, 7 }, "stop" }, { select(2, model:generate "") })
    model.generation_config.do_sample = true
    assert.are_not.same({ 5, 6, 7 }, (select(2, model:generate("", { seed = 1 }))))
    model.generation_config.num_beams = 4
    assert.fails_with(function() model:generate "" end, "num_beams = 4")
  end)

  it("says what is wrong with its arguments", function()
    local model = decoder "qwen3"
    assert.fails_with(function() model:generate "text" end, "no tokenizer")
    assert.fails_with(function() model:generate({ 1 }, { stop = { "." } }) end, "needs a tokenizer")
    assert.fails_with(function() model:generate { 1, 48 } end, "from 0 to 47, got 48")
    assert.fails_with(function() model:generate { prompt = 1 } end, "a text or a list of ids")
    assert.fails_with(function() model:generate({ 1 }, { max_token = 1 }) end, "did you mean 'max_tokens'")
    assert.fails_with(function() model:generate({ 1 }, { top_p = 2 }) end, "'top_p' expects")
    assert.fails_with(function() model:generate({ 1 }, { cache = decoder "qwen3":new_cache() }) end, "another model")
    assert.fails_with(function() model.generate { 1 } end, "with a colon")
    assert.fails_with(function() constant { 1, 0 / 0, 2 }:generate { 1 } end, "a score of")
  end)
end)

describe("a cache", function()
  it("grows, and serves follow-ups of any length", function()
    local model, history = decoder "qwen2", {}
    local cache = model:new_cache()
    for _, turn in ipairs { { 3, 2 }, { 1, 1 }, { 0, 3 }, { 40, 0 }, { 5, 9 }, { 300, 2 } } do
      local prompt = pattern(turn[1])
      local ids = new_ids(model, prompt, { cache = cache, max_tokens = turn[2] })
      assert.same(recomputed(model, join(history, prompt), turn[2]), ids)
      history = join(history, prompt, ids)
      assert.equal(#history, #cache)
    end
    assert.fails_with(function() model:generate(pattern(300), { cache = cache }) end, "after the cache's 366")
    assert.fails_with(function() model:generate({ { 1 }, { 2 } }, { cache = cache }) end, "holds 1 prompts, but got 2")
  end)

  it("grows in the middle of a batch", function()
    local model, prompts = decoder "qwen3", { { 1 }, { 2, 3 } }
    for i, ids in ipairs(new_ids(model, prompts, { max_tokens = 270 })) do
      local all = join(prompts[i], ids)
      local best = model(nd.array { all })[1]:argmax { axis = 1, dtype = "int32" }:totable()
      assert.same({ table.unpack(best, #prompts[i], #all - 1) }, ids)
    end
  end)

  it("is as it was after an error, and reads no token twice", function()
    local model, calls, read = decoder "llama", 0, {}
    local cache = model:new_cache()
    local history = join({ 1, 2, 3 }, new_ids(model, { 1, 2, 3 }, { cache = cache, max_tokens = 2 }), { 4 })
    local function fail() calls = calls < 3 and calls + 1 or error "interrupted" end
    local function reenter() model:generate({ 8 }, { cache = cache, on_token = error }) end
    assert.fails_with(function() new_ids(model, { 9, 9 }, { cache = cache, on_token = fail }) end, "interrupted")
    assert.fails_with(function() new_ids(model, { 9 }, { cache = cache, on_token = function() pcall(reenter) end }) end,
      "another call")
    local expected = recomputed(model, history, 4)
    model.model:register_forward_hook(function(_, inputs) table.insert(read, inputs[1].size) end)
    assert.same(expected, new_ids(model, { 4 }, { cache = cache, max_tokens = 4 }))
    assert.equal(2, read[1])
  end)

  it("follows weights that have been written, replaced or adapted", function()
    local model, history = decoder "llama", pattern(20)
    local cache, weight = model:new_cache(), model.model.layers[1].self_attn.v_proj.weight
    history = join(history, new_ids(model, history, { cache = cache, max_tokens = 2 }))
    for _, change in ipairs {
      function() weight:set_data(-weight:data()) end,
      function() model:cast "float64" end,
      function()
        mx.nn.lora(model, "v_proj")
        for _, up in pairs(model:collect_params "lora_B") do up:set_data(nd.ones(up.shape)) end
      end,
    } do
      change()
      local ids = new_ids(model, {}, { cache = cache, max_tokens = 4 })
      assert.same(recomputed(model, history, 4), ids)
      history = join(history, ids)
    end
  end)
end)

describe("streaming", function()
  local function stream(ids, options)
    local pieces, sent = {}, {}
    function options.on_token(text, id) pieces[#pieces + 1], sent[#sent + 1] = text, id end

    local text, new, reason = parrot(ids):generate({ 1 }, options)
    assert.same({ text, new }, { table.concat(pieces), sent })
    return table.concat(pieces, "|"), reason
  end

  it("gives whole characters, and ends before the end token", function()
    assert.same({ "a||||😀|b", "stop" }, { stream(join(spelled "a😀b", { 0, 5 }), {}) })
    assert.same({ "a||\u{FFFD}", "stop" }, { stream(join({ table.unpack(spelled "a😀", 1, 3) }, { 0 }), {}) })
  end)

  it("never shows a stop text, though it spans tokens or starts inside one", function()
    assert.same({ "a|x|b|x", "stop" }, { stream(spelled "axbxxyzc", { stop = { "xyz", "never" } }) })
    assert.same({ "a", "stop" }, { stream(spelled "a😀b", { stop = "😀" }) })
    assert.same({ "a|x|y", "length" }, { stream(spelled "axyz", { stop = { "xyz" }, max_tokens = 3 }) })
    assert.same({ "a", "stop" }, { stream(join(spelled "a", { 0, 5 }), { stop = { "<|endoftext|>" } }) })
    local word = tokenizer:encode "aaaa"
    assert.equal(1, #word)
    assert.same({ "b|aaa", "stop" }, { stream(join(spelled "b", word, spelled "!?"), { stop = { "a!" } }) })
  end)

  it("ends when on_token returns false, and may yield", function()
    local model = parrot(spelled "abcd")
    local cache = model:new_cache()
    assert.equal("ab", (model:generate({ 1 }, { cache = cache, on_token = function(text) return text ~= "b" end })))
    assert.equal("cd", (model:generate("", { cache = cache })))
    local next_piece = coroutine.wrap(function() model:generate({ 1 }, { on_token = coroutine.yield }) end)
    assert.same({ "a", "b" }, { (next_piece()), (next_piece()) })
  end)
end)

describe("sampling", function()
  local CHANCES = { 0.1, 0.4, 0.05, 0.3, 0.15 }
  local model = constant(nd.log(nd.array(CHANCES)):totable())

  local function assert_shares(weights, options)
    local counts, total, draws = { 0, 0, 0, 0, 0 }, nd.array(weights):sum():item(), 600
    options.max_tokens, options.seed, options.slide = draws, 1, true
    for _, id in ipairs(new_ids(model, { 0 }, options)) do counts[id + 1] = counts[id + 1] + 1 end
    for i, weight in ipairs(weights) do
      local share = weight / total
      assert.is_true(math.abs(counts[i] - draws * share) <= 4 * math.sqrt(draws * share * (1 - share)))
    end
  end

  it("draws by the temperature, among the top k, top p or min p", function()
    assert_shares(CHANCES, { temperature = 1 })
    assert_shares({ 0, 0.16, 0, 0.09, 0.0225 }, { temperature = 0.5, top_k = 3 })
    assert_shares({ 0, 0.4, 0, 0.3, 0.15 }, { top_p = 0.71 })
    assert_shares({ 0, 0.4, 0, 0.3, 0 }, { top_k = 3, top_p = 0.8 }) -- Of what top_k has left.
    assert_shares({ 0.1, 0.4, 0, 0.3, 0.15 }, { min_p = 0.2 })
    for _, options in ipairs { { top_p = 0 }, { top_k = 1 }, { min_p = 1 }, { temperature = 1e-300 } } do
      options.max_tokens = 3
      assert.same({ 1, 1, 1 }, new_ids(model, { 0 }, options))
    end
  end)

  it("reaches as far into a flat distribution as top p needs", function()
    local scores = (nd.arange(700) * -1e-6):totable()
    local ids = new_ids(constant(scores), { 0 }, { top_p = 0.9, seed = 1, max_tokens = 60, slide = true })
    local highest = math.max(table.unpack(ids))
    assert.is_true(highest > 512 and highest <= 630)
  end)

  it("repeats for a seed, its own or mx.random's", function()
    local function draw(seed) return new_ids(model, { 0 }, { temperature = 1, seed = seed, max_tokens = 20 }) end
    assert.same(draw(3), draw(3))
    assert.are_not.same(draw(3), draw(4))
    mx.random.seed(2)
    local first, second = draw(), draw()
    mx.random.seed(2)
    assert.same(first, draw())
    assert.are_not.same(first, second)
  end)

  it("chooses a token that bfloat16 cannot count to", function()
    local scores = nd.one_hot(nd.array { 301 }, 400)[1]:totable()
    assert.same({ 301, 301 }, new_ids(constant(scores):cast "bfloat16", { 0 }, { max_tokens = 2 }))
  end)
end)

describe("from the command line", function()
  it("mxlua -m generate and scripts/generate.lua print the prompt and what follows", function()
    local scratch <close> = shell.scratch()
    parrot(spelled "a😀b.c"):save(scratch.path)
    local function tool(input, ...) return shell.run({ shell.mxlua, "-m", "generate", scratch.path, ... }, input) end
    assert.same({ status = 0, out = "xa😀b\n", err = "" }, tool(nil, "x", "--stop=."))
    assert.equal("a😀\n", tool("x", "-", "--no-echo", "--max-tokens=5", "--top-k=1", "--dtype=bfloat16").out)
    assert.same({ 2, "" }, { tool(nil, "x", "--top-p=high").status, tool(nil, ("x"):rep(40)).out })
    shell.write(scratch "chat_template.jinja", "{{ messages[0].content }}!")
    assert.equal("😀b.c\n", tool(nil, "x", "--chat").out)
    local script = shell.run { shell.mxlua, "scripts/generate.lua", "x", "--model", scratch.path, "--temperature=0" }
    assert.equal("xa😀b.c\n", script.out)
  end)
end)
