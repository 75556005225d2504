-- From a file of examples to a tuned model. The tokenizer has a token for each byte, one for "QA", and the end, 0.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local TextExamples = mx.data.TextExamples

local LLAMA, BERT = "spec/fixtures/finetuning/llama", "spec/fixtures/finetuning/distilbert"

local scratch, llama
setup(function() llama = mx.models.load(LLAMA) end)
before_each(function() scratch = shell.scratch() end)
after_each(function() local _ <close> = scratch end)

local function examples(name, contents, options) return TextExamples(shell.write(scratch(name), contents), options) end

---Each sample's input and what it is to learn, as text, with "_" where it learns nothing and "$" for the end.
local function spelled(dataset)
  local function spell(ids)
    local parts = {}
    for i, id in ipairs(ids:totable()) do
      parts[i] = id < 0 and "_" or id == 0 and "$" or llama.tokenizer:decode { id }
    end
    return table.concat(parts)
  end
  local samples = {}
  for i = 1, #dataset do
    local inputs, targets = dataset:get(i)
    samples[i] = { spell(inputs), spell(targets) }
  end
  return samples
end

describe("examples for a language model", function()
  it("cut plain text into windows, in which each token is learnt once", function()
    assert.are.same({ { "abc", "bc\n" }, { "\nde", "def" }, { "f", "$" } },
      spelled(examples("a.txt", "abc\r\ndef"):dataset(llama, { length = 3 })))
    assert.are.same({ { "ab", "b$" }, { "c", "$" } },
      spelled(examples("a.jsonl", '{"text": "ab", "id": 1}\n\n{"text": "c"}'):dataset(llama)))
  end)

  it("learn a completion and not its prompt, however the file was saved", function()
    for name, contents in pairs {
      ["a.jsonl"] = '{"prompt": "a, \\"b\\"\\n", "completion": "c"}\n{"prompt": " Q", "completion": "A x "}\n',
      ["a.json"] = '[{"prompt": "a, \\"b\\"\\n", "completion": "c"},\n{"prompt": " Q", "completion": "A x "}]',
      ["a.csv"] = 'prompt,completion\n"a, ""b""\n",c\n Q,A x \n',
      ["b.CSV"] = '\u{feff}Completion ;id;Prompt\r\nc;1;"a, ""b""\r\n"\r\n\r\nA x ;2; Q\r\n;;\r\n',
      ["a.tsv"] = 'prompt\tcompletion\n"a, ""b""\n"\tc\n Q\tA x ',
    } do
      -- The second prompt's Q merges with the A after it.
      assert.are.same({ { 'a, "b"\nc', "______c$" }, { " QA x ", "QA x $" } },
        spelled(examples(name, contents):dataset(llama)))
    end
  end)

  it("learn the last reply of a chat, in the tokenizer's template", function()
    llama.tokenizer.chat_template = "{% for m in messages %}{{ m.role[0] }}{{ m.content }};{% endfor %}"
        .. "{% if add_generation_prompt %}a{% endif %}"
    local line = '{"messages": [{"role": "user", "content": "1"}, {"role": "assistant", "content": "23"}]}'
    assert.are.same({ { "u1;a23", "___23;" } }, spelled(examples("a.jsonl", line):dataset(llama)))
  end)

  it("skip the blank lines of a corpus", function()
    local corpus = examples("a.jsonl", '{"text": ""}\n{"text": "ab"}\n{"text": " \\n"}\n')
    assert.are.same({ { "ab", "b$" } }, spelled(corpus:dataset(llama)))
  end)

  it("are padded with labels that are ignored", function()
    local file = examples("a.csv", "q,a\nab,c\nd,e\n", { prompt = "q", completion = "a" })
    local dataset = file:dataset(llama, { length = 4 })
    local inputs, targets = mx.data.DataLoader(dataset, { batch_size = 2 }):batches()()
    assert.are.same({ { 2, 4 }, { { 0, 1, 1, 0 }, { 1, 1, 0, 0 } } }, { inputs.shape, targets:ge(0):totable() })
  end)

  it("are refused with the line that is at fault", function()
    local function refuses(name, contents, options, ...)
      assert.fails_with(function() examples(name, contents, options):dataset(llama, { length = 4 }) end, name, ...)
    end
    refuses("a.csv", "prompt,completion\na,b\nabc,de\n", nil, "line 3 has 5 tokens", "'length' is 4")
    refuses("a.csv", "prompt,completion\na,b\nc,\n", nil, "line 3", "expected text as 'completion', got nothing")
    refuses("a.csv", "prompt,completion\na,b\nc,d,e\n", nil, "line 3", "only 2 columns")
    refuses("a.csv", "question,answer\na,b\n", nil, "got question, answer")
    refuses("a.csv", "question,answer\na,b\n", { text = "body" }, "no field 'body'")
    refuses("a.jsonl", '{"text": "a"}\n{"text": "b"\n', nil, "line 2")
    refuses("a.jsonl", '{"text": "a"}\n{"text": ["b"]}\n', nil, "line 2", "expected text as 'text'")
    refuses("a.jsonl", '{"text": "a", "label": 0.5}', nil, "line 1", "a name or a whole number")
    refuses("a.jsonl", '{"text": "a", "label": 0}', nil, "has labels, so expected a classifier")
    refuses("a.txt", " \n", nil, "no examples")
    refuses("a.txt", "caf\xe9", nil, "UTF-8")
  end)
end)

describe("examples for a classifier", function()
  local function classes(model, contents)
    local dataset = examples("a.csv", "text,label\n" .. contents):dataset(model)
    return select(3, mx.data.DataLoader(dataset, { batch_size = 9 }):batches()()):totable()
  end

  it("name the classes of a new head, which later files then follow", function()
    local model = mx.models.load(BERT, { num_labels = 3 })
    assert.are.same({ 2, 0, 1 }, classes(model, "a,10\nb, 1.0\nc,2\n"))
    assert.are.same({ "1", "2", "10" }, model:labels())
    assert.are.same({ 1, 0 }, classes(model, "a,2\nb,1\n"))
    assert.fails_with(function() classes(model, "a,0\nb,1\n") end, "{'0', '1'}", "{'1', '2', '10'}")
  end)

  it("follow the classes that a later file names", function()
    local model = mx.models.load(BERT, { num_labels = 3 })
    local validation = examples("b.csv", "text,label\na,1\nb,2\n"):dataset(model)
    assert.are.same({ 0, 1, 2 }, classes(model, "a,1\nb,2\nc,3\n"))
    assert.are.same({ "b", 1 }, { validation:get(2) })
  end)

  it("keep the order of classes that have names, and may give their numbers", function()
    local model = mx.models.load(BERT, { num_labels = 2 }):set_labels { "YES", "NO" }
    assert.are.same({ 1, 0 }, classes(model, "a,no\nb,yes\n"))
    assert.are.same({ 1, 0 }, classes(model, "a,1\nb,0\n"))
    assert.fails_with(function() classes(model, "a,no\nb,No\n") end, "line 3", "differ only in case")
  end)
end)

describe("mxlua -m finetune", function()
  local function finetune(...) return shell.run { shell.mxlua, "-m", "finetune", ... } end

  it("teaches a language model, and goes on from its checkpoint only with the same data", function()
    local data = shell.write(scratch "a.csv", "prompt,completion\nab,xyz\ncd,uv\n")
    local words = { LLAMA, data, "--output", scratch "out.gguf", "--epochs=40", "--learning-rate=0.05",
      "--quantize=q8_0" }
    assert.are.same("", finetune(table.unpack(words)).err)
    local adapted = mx.models.load(LLAMA):load_adapter(scratch "out/adapter")
    for _, model in ipairs { mx.models.load(scratch "out.gguf"), adapted } do
      assert.are.same({ "xyz", "uv" }, (model:generate({ "ab", "cd" }, { max_tokens = 5 })))
    end
    assert.matches("has finished this run", finetune(table.unpack(words)).out)
    local shorter = { table.unpack(words) }
    shorter[5] = "--epochs=39"
    assert.matches("of 39 steps, but its checkpoint has taken 40.*%-%-no%-resume", finetune(table.unpack(shorter)).err)
    shell.write(data, "prompt,completion\nab,xyz\ncd,uw\n")
    assert.matches("the data's checksum.*%-%-no%-resume", finetune(table.unpack(words)).err)
  end)

  it("makes a classifier, training it whole", function()
    local data = shell.write(scratch "a.jsonl", '{"body": "aaaa", "kind": "first"}\n{"body": "zz", "kind": "last"}\n')
    assert.are.same("",
      finetune(BERT, data, "--output", scratch "out", "--rank=0", "--epochs=20", "--learning-rate=0.02",
        "--fields=text=body,label=kind").err)
    local predictions = mx.models.load(scratch "out"):classify { "zz", "aaaa" }
    assert.are.same({ "last", "first" }, { predictions[1].label, predictions[2].label })
  end)

  it("teaches an image model the classes in a folder", function()
    for class, image in pairs { colour = "color.png", grey = "grey.jpg" } do
      mx.io.make_folder(scratch("images/" .. class))
      shell.write(scratch(("images/%s/%s"):format(class, image)), shell.read("spec/fixtures/images/" .. image))
    end
    local vit = "spec/fixtures/models/encoders/vit"
    assert.are.same("", finetune(vit, scratch "images", "--output", scratch "out", "--no-merge").err)
    local model = mx.models.load(vit, { num_labels = 2 }):load_adapter(scratch "out/adapter")
    assert.are.same({ "colour", "grey" }, model:labels())
  end)

  it("refuses flags that it would ignore, and an output that is its model", function()
    assert.matches("%-%-quantize is for LoRA", finetune(LLAMA, "a.txt", "--rank=0", "--quantize=q8_0").err)
    assert.matches("would replace the input", finetune(LLAMA, "a.txt", "--output", LLAMA).err)
  end)
end)
