-- Hashes come from coreutils, and the cache's layout is that of huggingface_hub.
require "spec.support.assertions"
local Terminal = require "spec.support.terminal"
local core = require "mx.core"
local mx = require "mx"
local shell = require "spec.support.shell"
local system = require "system"
local tables = require "mx.internal.tables"

local OLD, NEW, SECRET = ("1"):rep(40), ("2"):rep(40), "hf_secret"
local WEIGHTS = ("0123456789"):rep(120000)
local UNSET = [[HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_HUB_OFFLINE TRANSFORMERS_OFFLINE HF_TOKEN HUGGING_FACE_HUB_TOKEN
  HF_TOKEN_PATH HF_HUB_DISABLE_IMPLICIT_TOKEN HF_HUB_DISABLE_PROGRESS_BARS]]

local function hash(program, bytes) return shell.run({ program }, bytes).out:match "%x+" end
local function small(text) return { text = text, etag = hash("sha1sum", ("blob %d\0"):format(#text) .. text) } end

describe("mx.hub", function()
  local large = { text = WEIGHTS, etag = hash("sha256sum", WEIGHTS), is_large = true }
  local FILES = {
    [OLD] = { ["config.json"] = small "old", ["a b/c#.txt"] = small "", ["model.bin"] = large },
    [NEW] = { ["config.json"] = small "new", ["model.bin"] = large },
  }
  local server, port, home, model

  local function plan(faults, commit)
    shell.write(server "log", "")
    shell.write(server "plan.json", mx.json.encode { commit = commit or OLD, files = FILES, faults = faults or {} })
  end

  local function requests()
    local all = {}
    for line in io.lines(server "log") do all[#all + 1] = mx.json.decode(line) end
    return all
  end

  -- The script gets `repo`, and `show`, which prints a file of it.
  local function command(script, ...)
    local words = { "env", "HF_ENDPOINT=http://127.0.0.1:" .. port, "HF_HOME=" .. home.path, "no_proxy=*" }
    for name in UNSET:gmatch "%S+" do words[#words + 1] = name .. "=" end
    words = tables.join(words, { "HF_HUB_ETAG_TIMEOUT=1000", "HF_HUB_DOWNLOAD_TIMEOUT=1000" }, { ... })
    local opening = [[local repo = mx.hub.open 'owner/model'
      local function show(file) io.write(repo:find(file) and mx.io.read_text(repo:path(file)) or 'none', ';') end ]]
    return tables.join(words, { shell.mxlua, "-e", opening .. script })
  end

  local function run(...) return shell.run(command(...)) end
  local function blobs() return shell.run { "ls", model .. "/blobs" }.out end
  local function partial() return ("%s/blobs/%s.incomplete"):format(model, large.etag) end

  local function assert_gets_weights(...)
    local result = run("show 'model.bin'", ...)
    assert.same({ "", true, large.etag .. "\n" }, { result.err, result.out == WEIGHTS .. ";", blobs() })
  end

  setup(function()
    server = shell.scratch()
    local line = shell.quote { shell.mxlua, "spec/support/mock_hub.lua", server.path }
    local starting <close> = assert(io.popen(line .. " &"))
    port = assert(starting:read "n")
  end)
  teardown(function() local _ <close> = server end)
  before_each(function()
    home = shell.scratch()
    model = home "hub/models--owner--model"
    plan()
  end)
  after_each(function() local _ <close> = home end)

  it("fills the cache as huggingface_hub does, and then asks only for the commit", function()
    local script = "show 'config.json' show 'a b/c#.txt' show 'other.json' io.write(repo.commit)"
    assert.same({ status = 0, out = "old;;none;" .. OLD, err = "" }, run(script))
    local link = shell.run { "readlink", ("%s/snapshots/%s/a b/c#.txt"):format(model, OLD) }.out
    assert.equal("../../../blobs/e69de29bb2d1d6434b8b29ae775ad8c2e48c5391\n", link)
    assert.equal(OLD, shell.read(model .. "/refs/main"))
    assert.equal("", shell.read(("%s/.no_exist/%s/other.json"):format(model, OLD)))
    plan()
    assert.equal("old;;none;" .. OLD, run(script).out)
    assert.same({ 1, "HEAD" }, { #requests(), requests()[1].method })
  end)

  it("takes all files from one commit, and shares contents between commits", function()
    plan { ["1"] = { headers = { ["X-Repo-Commit"] = NEW, ETag = FILES[NEW]["config.json"].etag } } }
    assert.equal("new;none;", run "show 'config.json' show 'a b/c#.txt' repo:path 'model.bin'".out)
    plan()
    assert.equal("old;", run "show 'config.json' repo:path 'model.bin'".out)
    assert.same({ 3, OLD }, { #requests(), shell.read(model .. "/refs/main") })
    plan()
    local pinned = ("repo = mx.hub.open('owner/model', { revision = '%s' })"):format(NEW)
    assert.equal("new;", run(pinned .. " show 'config.json'").out)
    assert.same({}, requests())
    assert.matches("no such revision", run "mx.hub.open('owner/model', { revision = 'v/2' }):find 'a'".err)
  end)

  it("opens a cached model offline, or when the hub fails", function()
    assert.matches("no such model in the cache, and HF_HUB_OFFLINE is set", run("", "HF_HUB_OFFLINE=1").err)
    run "show 'config.json'"
    plan()
    local result = run("show 'config.json' show 'other.json' repo:path 'model.bin'", "HF_HUB_OFFLINE=yes")
    assert.same({ "old;none;", {} }, { result.out, requests() })
    assert.matches("the cache lacks 'model.bin'", result.err)
    local portal = { headers = { ["X-Repo-Commit"] = false } }
    for _, fault in ipairs { { status = 401 }, { status = 404, headers = portal.headers }, portal } do
      plan({ HEAD = fault }, NEW)
      result = run "show 'config.json' show 'other.json'"
      assert.same({ "old;none;", 1 }, { result.out, #requests() })
      assert.matches("using the cached copy", result.err)
    end
  end)

  it("asks a busy hub again before it takes a file for absent", function()
    local busy = { status = 503, headers = { ["Retry-After"] = 0 } }
    run "show 'config.json'"
    plan({ HEAD = busy }, NEW)
    assert.same({ "old;", 1 }, { run "show 'config.json'".out, #requests() })
    plan({ HEAD = busy }, NEW)
    assert.same({ "none;none;", 5 }, { run "show 'a b/c#.txt' show 'other.json'".out, #requests() })
    plan({ ["1"] = busy, ["2"] = busy }, NEW)
    assert.equal("old;;none;" .. OLD, run "show 'config.json' show 'a b/c#.txt' show 'x' io.write(repo.commit)".out)
  end)

  it("does not continue a page of unknown length, where no hash would show it", function()
    local page = { body = "<", headers = { ["Content-Length"] = false } }
    plan { HEAD = { headers = { ETag = '"opaque"' } }, ["2"] = page }
    assert.equal("old;", run "show 'config.json'".out)
  end)

  it("sends the token to the hub alone, and never shows it", function()
    shell.write(home "token", SECRET .. "\n")
    assert_gets_weights()
    local seen = {}
    for i, request in ipairs(requests()) do seen[i] = { request.is_storage, request.authorization or "" } end
    assert.same({ { false, "Bearer " .. SECRET }, { false, "Bearer " .. SECRET }, { true, "" } }, seen)
    plan()
    local refused = run("mx.hub.open 'owner/private':path 'config.json'", "HF_TOKEN=hf_other").err
    assert.matches("no such model, or the token is refused", refused)
    assert.equal("Bearer hf_other", requests()[1].authorization)
    local malformed = run("show 'config.json'", "HF_TOKEN=hf_other\r\nHost: x").err
    assert.matches("expected one word as the token in HF_TOKEN", malformed)
    assert.is_nil((refused .. malformed):find "hf_other")
  end)

  it("tries again, and goes on from where it was cut off", function()
    local busy = { status = 429, body = "Later.", headers = { ["Retry-After"] = 0 } }
    plan { ["1"] = busy, ["3"] = busy, ["5"] = { cut = 1000 }, ["7"] = { cut = 500 }, ["9"] = { ignore_range = true } }
    assert_gets_weights()
    assert.same({ "bytes=1000-", "bytes=1500-" }, { requests()[7].range, requests()[9].range })
  end)

  it("gives up on a server that falls silent", function()
    plan { GET = { cut = 0, stall = true } }
    assert.matches("nothing came for 0.1 seconds", run("show 'config.json'", "HF_HUB_DOWNLOAD_TIMEOUT=0.1").err)
  end)

  it("continues what an interrupted process left, and knows offline that it is missing", function()
    run "show 'config.json'"
    plan { ["3"] = { cut = 100000, stall = true } }
    local terminal <close> = Terminal.open(command "show 'model.bin'")
    for _ = 1, 10000 do
      if (select(2, core.file_kind(partial())) or 0) > 90000 then break end
      system.sleep(0.01)
    end
    terminal:type "\3":expect "interrupted"
    assert.matches("'model.bin' of 'owner/model' has not ended", run("show 'model.bin'", "HF_HUB_OFFLINE=1").err)
    plan()
    local second <close> = Terminal.open(command "repo:path 'model.bin' print 'done'")
    second:expect "model.bin":expect "MB/s":expect "done"
    assert.matches("^bytes=%d%d%d%d%d+%-$", requests()[3].range)
  end)

  it("never keeps an error page or damaged bytes", function()
    local at_once = { ["Retry-After"] = 0 }
    local faults = {
      ["HTTP 500"] = { status = 500, body = "old", headers = at_once },
      ["does not have the file's hash"] = { body = "odd" },
      ["less safe"] = { status = 302, headers = { Location = "file://" .. shell.write(home "local", "old") } },
      ["more than 10 times"] = { status = 307, headers = { Location = "config.json" } },
      ["not the file of 3 bytes"] = { body = "<html>Log in</html>" },
    }
    for reason, fault in pairs(faults) do
      plan { GET = fault }
      assert.matches(reason, run "show 'config.json'".err, 1, true)
      assert.equal("", shell.run { "find", model, "-size", "+0", "!", "-type", "d" }.out)
    end
    plan()
    os.remove(("%s/blobs/%s.incomplete"):format(model, FILES[OLD]["config.json"].etag))
    shell.write(partial(), "damaged")
    assert_gets_weights()
  end)

  it("downloads once for several processes", function()
    local line = shell.quote(command "io.write(#mx.io.read_text(repo:path 'model.bin'), ';')")
    assert.equal((#WEIGHTS .. ";"):rep(3), shell.run(("%s & %s & %s; wait"):format(line, line, line)).out)
    assert.equal(1, select(2, shell.read(server "log"):gsub('"is_storage":true', "")))
  end)

  it("lets no name lead out of the cache", function()
    for _, headers in ipairs { { ETag = '"../../x"' }, { ["X-Repo-Commit"] = "../../x" } } do
      plan { HEAD = { headers = headers } }
      assert.matches("lacks a hub's commit, ETag or size", run "show 'config.json'".err)
    end
    assert.equal("", shell.run { "ls", home.path }.out)
    for _, name in ipairs { "../absent", "a/b/c", "a--b/c", "/absent", "", "README.md" } do
      assert.fails_with(function() mx.hub.open(name) end, "neither a folder nor a name")
    end
    for _, file in ipairs { "../x", "/etc/x", "a/../../x", "a/", "" } do
      assert.fails_with(function() mx.hub.open(home.path):find(file) end, "a path within the model")
      assert.fails_with(function() mx.hub.open("owner/model", { revision = file }) end, "'revision'")
    end
  end)

  it("finds files in a folder", function()
    local repo, path = mx.hub.open(home.path), shell.write(home.path .. "/b", "")
    assert.same({ path, "b" }, { repo:first { "a", "b" } })
    assert.fails_with(function() repo:path "a" end, "has no file 'a'")
  end)
end)
