-- What large models need of their files: shards, and weights that are mapped.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd = mx.nd

local scratch
before_each(function() scratch = shell.scratch() end)
after_each(function() local _ <close> = scratch end)

describe("an index of shards", function()
  local function load_index(map)
    return nd.load(shell.write(scratch "model.safetensors.index.json", mx.json.encode { weight_map = map }))
  end

  before_each(function()
    nd.save(scratch "1", { a = nd.array { 1 }, b = nd.array { -1 }, unlisted = nd.array { 4 } })
    nd.save(scratch "2.safetensors", { b = nd.array { 2 } })
    shell.write(scratch "3.bin", shell.read "spec/fixtures/files/mixed.pt")
  end)

  it("gives the arrays of them all, each from the shard that it names", function()
    local arrays = load_index { a = "1", b = "2.safetensors", uint32 = "3.bin", complex = "3.bin" }
    assert.are.same({ 1, 2, 4, 4294967295 },
      { arrays.a:item(), arrays.b:item(), arrays.unlisted:item(), arrays.uint32:item() })
    assert.fails_with(function() return arrays.complex end, "ComplexFloatStorage")
  end)

  it("is refused if it does not match its shards, or leads out of its folder", function()
    assert.fails_with(function() load_index { c = "1" } end, "index.json", "puts 'c' in '1', which lacks it")
    assert.fails_with(function() load_index { a = "1", c = "2.safetensors" } end, "which shard's 'b'")
    assert.fails_with(function() load_index { a = "4.safetensors" } end, "4.safetensors", "No such file")
    for _, file in ipairs { "../1", scratch "1", "..", 1 } do
      assert.fails_with(function() load_index { a = file } end, "a file in the same folder")
    end
    assert.fails_with(load_index, "no 'weight_map'")
  end)
end)

describe("mapped weights", function()
  local function live()
    collectgarbage()
    return mx.memory.stats().live
  end

  for _, name in ipairs { "page.safetensors", "page.gguf", "page.pt" } do
    it(("of %s take no memory, and are independent of the file"):format(name), function()
      local path, counting = scratch(name), nd.arange(1024)
      if name == "page.pt" then
        shell.write(path, shell.read "spec/fixtures/files/unsummed.pt")
      else
        nd.save(path, { page = counting })
      end
      local bytes, before = shell.read(path), live()
      local written, kept = nd.load(path).page, nd.load(path).page
      assert.are.equal(before, live())

      written[1] = -1
      assert.are.equal(bytes, shell.read(path))
      if name ~= "page.pt" then
        nd.save(path, { page = nd.load(path).page, other = written })
        assert.close(counting, nd.load(path).page, 0)
      end
      local latest = nd.load(path).page
      shell.write(path, "")
      assert.close(counting, kept, 0)
      assert.close(counting, latest, 0)
    end)
  end
end)
