-- The texts come from transformers: see spec/models/make_chat.py.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"

local RECORDED = mx.json.decode(shell.read "spec/fixtures/text/chat.json")

describe("Tokenizer:chat", function()
  local tokenizer = mx.text.Tokenizer.from_gguf {
    ["tokenizer.ggml.model"] = "llama",
    ["tokenizer.ggml.tokens"] = { "<unk>", "<s>", "</s>" },
    ["tokenizer.ggml.scores"] = { 0, 0, 0 },
  }

  local function chat(template, options)
    tokenizer.chat_template = template
    return tokenizer:chat(RECORDED.messages, options)
  end

  it("renders what transformers does", function()
    for _, case in ipairs(RECORDED.cases) do assert.equal(case[2], chat(case[1])) end
  end)

  it("passes its options to the template", function()
    local options = { prompt = false, tools = { 1, 2 } }
    assert.equal("False 2", chat("{{ add_generation_prompt }} {{ tools | length }}", options))
  end)

  it("refuses by name what it does not know, and what the template refuses", function()
    local refusals = {
      ["{% include 'x' %}"] = "tag 'include'",
      ["{{ 1 | int }}"] = "filter 'int'",
      ["{{ 1 is callable }}"] = "test 'callable'",
      ["{{ 'a'.zfill(2) }}"] = "string method 'zfill'",
      ["{{ lipsum() }}"] = "function 'lipsum'",
      ["{{ 1 | tojson(sort_keys=true) }}"] = "argument 'sort_keys'",
      ["{{ messages }}"] = "prints a list",
      ["{{ absent.role }}"] = "'role' of something undefined",
      ["{{ 'a' + messages[3].content }}"] = "expected a string, got none",
      ["{% set m = messages[0] %}{% set m.role = 1 %}"] = "no namespace",
      ["{% if 1 %}"] = "its end where 'endif' should be",
      ["{{ raise_exception('Roles must alternate') }}"] = "says: Roles must alternate",
    }
    for template, reason in pairs(refusals) do
      assert.fails_with(function() chat(template) end, "chat: the template", reason)
    end
    assert.fails_with(function() chat(nil) end, "no 'chat_template'")
    assert.fails_with(function() tokenizer:chat { role = "user", content = "Hi" } end, "a list of messages")
  end)

  it("stops a template that would run away", function()
    local doubling = "{% set n = namespace(a='a') %}{% for i in range(60) %}{% set n.a = n.a ~ n.a %}{% endfor %}"
    assert.fails_with(function() chat(doubling) end, "too much text")
    local long, loop = { s = ("a"):rep(1 << 22), t = ("a"):rep(1 << 21) .. "b" }, "{% for i in range(9999) %}"
    for _, template in ipairs {
      "{{ t in s }}",
      "{{ s.split(t) }}",
      loop .. "{% set x = s | tojson %}{% endfor %}",
      loop .. "{{ s == s }}{% endfor %}",
      loop .. "{{ messages[0][s] }}{% endfor %}",
      "{{ strftime_now(s) }}",
      "{% for i in range(99999) if 0 and (" .. ("x or "):rep(2000) .. "1) %}{% endfor %}",
    } do
      assert.fails_with(function() chat(template, long) end, "takes too long")
    end
    assert.fails_with(function() chat "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}" end, "more than 50 deep")
    assert.fails_with(function() chat("{{ " .. ("not "):rep(200) .. "1 }}") end, "more than 100 deep")
  end)
end)
