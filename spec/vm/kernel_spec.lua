local Client = require "spec.support.jupyter"
local core = require "mx.core"
local mx = require "mx"
local shell = require "spec.support.shell"
local socket = require "socket"

local function text_of(outputs, name)
  local texts = {}
  for _, output in ipairs(outputs) do texts[#texts + 1] = output.name == (name or "stdout") and output.text or nil end
  return table.concat(texts)
end

describe("the Jupyter kernel", function()
  local client
  lazy_setup(function() client = Client.start() end)
  lazy_teardown(function() assert.is_true(select(2, client:stop())) end)

  local function result_of(code) return select(2, client:run(code))[1].data end

  it("signs as RFC 4231 says", function()
    assert.equal("\x5b\xdc\xc1\x46\xbf\x60\x75\x4e",
      core.hmac("sha256", "Jefe", "what do ya want for nothing?"):sub(1, 8))
  end)

  it("keeps locals between cells, even those that hide Lua's own names", function()
    client:run "local a = 6 \n table, type, pairs = 7, 8, 9"
    assert.same({ ["text/plain"] = "42" }, result_of "a * table")
    assert.matches("NDArray %(2,?%)", result_of "mx.nd.ones{2}"["text/plain"])
    assert.same({}, select(2, client:run "a * table;"))
  end)

  it("gives output in order, from Lua and from other programs, as valid text", function()
    local _, outputs = client:run [[io.write "a" display(1) os.execute "printf 'b\\377'" io.stderr:write "c\xC3"]]
    assert.same({ "a", { ["text/plain"] = "1" }, "b\u{FFFD}", "c\u{FFFD}" },
      { outputs[1].text, outputs[2].data, outputs[3].text, outputs[4].text })
    assert.equal(("é"):rep(200000), text_of(select(2, client:run "io.write(('é'):rep(200000));")))
  end)

  it("draws a figure once, as SVG, and other values as their metatable says", function()
    local _, outputs = client:run "mx.viz.plot{1, 2}:show()"
    assert.equal(1, #outputs)
    assert.matches("^<svg", outputs[1].data["image/svg+xml"])
    local code = "setmetatable({}, { __display = function() return { ['text/html'] = '<b>x</b>' } end })"
    assert.equal("<b>x</b>", result_of(code)["text/html"])
    assert.equal(2, #select(2, client:run "local t = { 1 } display(t) t[2] = 2 return t"))
    assert.matches("by media type", client:run "setmetatable({}, { __display = os.clock })".evalue)
  end)

  it("redraws a progress bar on one line", function()
    local code = "local bar = mx.progress.Bar(2, 'work', { interval = 0 }) bar:advance() bar:advance() bar:finish()"
    assert.matches("^\rwork  %[[^\n\27]*50%%[^\n\27]*\r[^\n\27]*\n$", text_of(select(2, client:run(code))))
  end)

  it("shows an error's lines, numbered as the cell is, and drops the cells behind it", function()
    local id = client:send("shell", "execute_request", { code = "local function f()\n  error 'no'\nend\nf()" })
    client:send("shell", "execute_request", { code = "skipped = true" })
    local reply, following = client:receive "shell", client:receive "shell"
    local place = ("input[%d]:2"):format(reply.execution_count)
    assert.same({ "error", place .. ": no", "aborted" }, { reply.status, reply.evalue, following.status })
    assert.same({ "  at " .. place .. " in f", "      error 'no'" },
      { table.unpack(client:outputs(id)[1].traceback, 2, 3) })
    assert.equal("nil", result_of "skipped"["text/plain"])
    assert.equal("      x = = 2", client:run "x = 1\nx = = 2".traceback[3])
  end)

  it("streams and beats while a cell runs, until it is interrupted", function()
    local id = client:send("shell", "execute_request", { code = "local n = 5 print 'on' while true do end" })
    assert.equal("on\n", text_of(client:outputs(id, "stream")))
    client:send_frames("hb", { "", "ping" })
    assert.same({ "", "ping" }, client:receive_frames "hb")
    client:send("control", "interrupt_request", {})
    assert.same({ "ok", "interrupted" }, { client:receive "control".status, client:receive "shell".ename })
    assert.equal("5", result_of "n"["text/plain"])
  end)

  it("asks for a line of input", function()
    local id = client:send("shell", "execute_request", { code = "io.read() .. '!'", allow_stdin = true })
    assert.equal("input_request", client:receive "stdin".kind)
    client:send("stdin", "input_reply", { value = "hi" })
    assert.same({ "ok", "hi!" }, { client:receive "shell".status, client:outputs(id)[1].data["text/plain"] })
  end)

  it("asks for each value that io.read wants, and for the entries of mx.repl", function()
    local code = "local x, y = io.read('n', 'n') local function f(z) mx.repl() return z end return f(x * y)"
    local id = client:send("shell", "execute_request", { code = code, allow_stdin = true })
    for _, line in ipairs { "6", "7", "z = z + 1", "exit" } do
      client:receive "stdin"
      client:send("stdin", "input_reply", { value = line })
    end
    assert.same({ "ok", "43" }, { client:receive "shell".status, client:outputs(id)[1].data["text/plain"] })
    assert.matches("asks for a line or a number", client:run "io.read 'a'".evalue)
  end)

  it("stops a cell whose child was interrupted", function()
    assert.equal("interrupted", client:run "os.execute 'kill -INT $$' return 1".ename)
  end)

  it("ends a shell command with its line", function()
    local reply, outputs = client:run "!echo a\n\n!echo b\nerror 'no'"
    assert.same({ "a\nb\n", ("input[%d]:4: no"):format(reply.execution_count) }, { text_of(outputs), reply.evalue })
  end)

  it("completes and describes at a cursor that counts characters", function()
    local reply = client:ask("complete", { code = "-- é😀\nmx.nd.zeros_l(x)", cursor_pos = 19 })
    assert.same({ { "zeros_like" }, 12, 19 }, { reply.matches, reply.cursor_start, reply.cursor_end })
    assert.same({ "kernel.json" }, client:ask("complete", { code = "io.open './ke", cursor_pos = 13 }).matches)
    local page = client:ask("inspect", { code = "mx.nd.dot(unknown, {", cursor_pos = 20 }).data["text/plain"]
    assert.matches("^dot%(lhs, rhs", page)
    assert.is_false(client:ask("inspect", { code = "unknown", cursor_pos = 3 }).found)
  end)

  it("runs nothing that is unsigned, forged, replayed or malformed, and answers bad requests", function()
    client:run "runs = 0"
    local good = client:frames("execute_request", { code = "runs = runs + 1" })
    local forged = client:frames("execute_request", { code = "runs = runs + 10" }, "another key")
    local unsigned = { good[1], "", table.unpack(good, 3) }
    for _, frames in ipairs { forged, unsigned, { "junk" }, { table.unpack(good, 1, 4) }, good, good } do
      client:send_frames("shell", frames)
    end
    client:receive "shell"
    assert.equal("1", result_of "runs"["text/plain"])
    for _, kind in ipairs { "execute", "complete", "inspect", "is_complete", "unheard_of" } do
      assert.equal("error", client:ask(kind, { code = 5 }).status)
    end
    assert.equal("runs", client:ask("history", { hist_access_type = "tail", n = 1 }).history[1][3])
  end)

  it("runs the tutorial notebook", function()
    local tutorial = Client.start()
    finally(function() tutorial:stop() end)
    shell.run { "cp", "-r", "scripts/data", tutorial.scratch.path }
    for _, cell in ipairs(mx.json.decode(shell.read "scripts/predict_from_table.ipynb").cells) do
      if cell.cell_type == "code" then assert.is_nil(tutorial:run(table.concat(cell.source)).evalue) end
    end
    local predicted = mx.io.read_table(tutorial.scratch "predictions/predictions.csv")
    assert.same({ #mx.io.read_table "scripts/data/new_customers.csv", "text" },
      { #predicted, predicted.types.prediction })
  end)

  it("listens only at its connection file's address", function()
    local sockets, port = shell.read "/proc/net/tcp", client.connection.shell_port
    assert.same({ "0100007F" }, { sockets:match((" (%%x+):%04X 00000000:0000 0A"):format(port)) })
  end)
end)

describe("mxlua -m kernel", function()
  local function failure_with(change)
    local scratch <close>, connection = shell.scratch(), Client.connection()
    for name, value in pairs(change) do connection[name] = value or nil end
    local file = shell.write(scratch "k.json", mx.json.encode(connection))
    local result = shell.run { shell.mxlua, "-m", "kernel", "--connection-file", file }
    assert.equal(1, result.status)
    return result.err
  end

  it("refuses a connection that it cannot honour", function()
    local taken = assert(socket.bind("127.0.0.1", 0))
    finally(function() taken:close() end)
    assert.matches("k.json: 'key': expected a string, got nil", failure_with { key = false })
    assert.matches("no hash named 'none'", failure_with { signature_scheme = "hmac-none" })
    local port = math.tointeger(select(2, taken:getsockname()))
    assert.matches("cannot listen on tcp://127.0.0.1:" .. port, failure_with { hb_port = port })
  end)

  it("registers itself in Jupyter's data folder", function()
    local scratch <close> = shell.scratch()
    local result = shell.run { "env", "JUPYTER_DATA_DIR=" .. scratch "data", shell.mxlua, "-m", "kernel", "--install" }
    local spec = mx.json.decode(shell.read(scratch "data/kernels/mxlua/kernel.json"))
    assert.same({ 0, "lua", "{connection_file}" }, { result.status, spec.language, spec.argv[#spec.argv] })
    assert.is_true(core.same_file(shell.mxlua, spec.argv[1]))
  end)
end)
