require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"

describe("mx.io", function()
  it("saves bytes as they are, reads them as text, and lists a folder", function()
    local folder <close> = shell.scratch()
    mx.io.save_text(folder "b.txt", "\xef\xbb\xbfone\r\ntwo\r")
    mx.io.save_text(folder "a.bin", "\0\1")
    assert.same({ { "a.bin", "b.txt" } }, { mx.io.list_folder(folder.path) })
    assert.equal("one\ntwo\n", mx.io.read_text(folder "b.txt"))
    assert.fails_with(function() mx.io.read_text(folder "a.bin") end, "a.bin", "expected text")
    assert.fails_with(function() mx.io.list_folder(folder "none") end, "cannot list")
  end)
end)
