-- What the prompt makes of its entries, typed through a pipe.
local shell = require "spec.support.shell"

-- Returns all that is printed, less the banner, the prompts and the echo.
local function session(input)
  local line = "INPUTRC=/dev/null COLUMNS=500 TERM=dumb %s -i -e \"_PROMPT, _PROMPT2 = '@@', '@@'\" 2>&1"
  local result = shell.run(line:format(shell.quote(shell.mxlua)), input .. "\n")
  assert.are.equal(0, result.status, result.out)
  return (result.out:gsub("^[^\n]*\n", ""):gsub("@@[^\n]*\n", ""):gsub("\n$", ""))
end

local function assert_has(text, parts)
  for _, part in ipairs(parts) do assert.matches(part, text, 1, true) end
end

describe("an entry", function()
  for _, case in ipairs {
    { "prints expressions", "x = 6\nx * 7, nil, type(mx)\nx = 1; x + 1\nx + 2;\n_", "42\tnil\ttable\n2\n3" },
    { "keeps locals out of the globals", "local a, b <const> = 1, 2\na + b, _G.a", "3\tnil" },
    { "shares locals with closures", "local n = 0\nfunction up() n = n + 1 end\nup() up()\nn = n * 5\nup()\nn", "11" },
    { "shadows as a script does", "local x = 1\nfunction f() return x end\nlocal x = x + 1\nf(), x", "1\t2" },
    { "leaves inner locals inside", "do local a = 1 end for b = 1, 2 do end s = 'local c'\na, b", "nil\tnil" },
    { "keeps the locals before an error", "local a = 1 error('boom', 0) local b = 2\na, b", "boom\n1\tnil" },
    { "may hold labels", "local i = 0 ::again:: i = i + 1 if i < 3 then goto again end\ni", "3" },
    { "is refused as Lua refuses it", "print x\nx = = 1", "input[1]:1: syntax error near 'x'\n"
    .. "input[2]:1: unexpected symbol near '='" },
    { "survives the loss of any global", "type, print, string, pairs, require = 1\n{ type }", "{ 1 }" },
    { "leaves recording off after an error", "mx.autograd.set_recording(true);\nerror('e', 0)\n"
    .. "mx.autograd.is_recording()", "e\nfalse" },
    { "pins only the last result", "mx.nd.zeros { 1 << 23 };\nmx.memory.stats().live >> 25\n"
    .. "mx.memory.stats().live >> 25", "1\n0" },
    { "ends the session with exit", "exit\n1", "" },
    { "is reported if the input ends in it", "if x then", "input[1]:1: 'end' expected near <eof>" },
  } do
    it(case[1], function() assert.are.equal(case[3], session(case[2])) end)
  end

  it("may have many lines", function()
    local text = ("do\n%send\n#{\n%s}\nn"):format(("n = (n or 0) + 1\n"):rep(500), ("1,\n"):rep(500))
    assert.are.equal("500\n500", session(text))
  end)

  it("may follow any number of locals", function()
    local lines = {}
    for i = 1, 300 do lines[i] = ("local v%d = %s + 1"):format(i, i == 1 and 0 or "v" .. i - 1) end
    assert.are.equal("300", session(table.concat(lines, "\n") .. "\nv300"))
  end)

  it("shows the user's frames, and not the library's", function()
    local report = session "function f(x)\n  return 1 + x:astype 'float'\nend\nf(mx.nd.ones { 2 })"
    assert.matches("^input%[1%]:2: [^\n]*float[^\n]*\n(.*)", report)
    assert.are.equal(
      "  at input[1]:2 in f\n      return 1 + x:astype 'float'\n  at input[2]:1\n      f(mx.nd.ones { 2 })",
      report:match "\n(.*)")
  end)

  it("reports odd errors briefly", function()
    local report = session "error { code = 3 }\nfunction r() return 1 + r() end r()"
        .. session "setmetatable({}, { __tostring = error })"
    assert_has(report, { "error: { code = 3 }", "stack overflow", "(repeatedly)", "cannot be shown" })
    assert.is_true(#report < 500)
  end)
end)

describe("printing", function()
  it("sorts and quotes tables, and marks cycles", function()
    assert.are.equal([[{ 1, "a\n", [5] = true, ["end"] = {}, me = <cycle> }]],
      session "t = { 1, 'a\\n', [5] = true, ['end'] = {} } t.me = t\nt")
  end)

  it("bounds long, deep and wide tables", function()
    local text = session [[
      long, deep, wide = {}, {}, {} for i = 1, 1e5 do long[i], deep = i, { deep } end
      for _ = 1, 9 do local row = {} for i = 1, 99 do row[i] = wide end wide = row end
      long, deep, wide]]
    assert_has(text, { "100, ... 99900 more", "{ { { { { <table of 1> } } } } }" })
    assert.is_true(#text < 40000)
  end)

  it("describes arrays, symbols, executors and blocks", function()
    assert_has(session [[
      { x = mx.nd.ones { 2, 3 } }
      fc = mx.sym.FullyConnected(mx.sym.var("data", { shape = { 2, 3 } }), { num_hidden = 4, name = "fc" }); fc
      fc:simple_bind(mx.cpu(), {})
      mx.nn.Sequential { mx.nn.Dense(5) }]], {
      "{ x = <NDArray (2, 3) float32 cpu(0)> }",
      "fc_weight  (4, 3)",
      "outputs    fc_output  <NDArray (2, 4) float32 cpu(0)>",
      "0: Dense(5)",
    })
  end)
end)

describe("help", function()
  it("describes operators from the registry", function()
    assert_has(session "?mx.nd.Convolution\nhelp(mx.sym.softmax)\nx = mx.nd.ones { 1 }\nx:sum?",
      { "Convolution(data, weight, bias, kernel, {", "num_group = 1", "no_bias = false", "axis = -1", "keepdims" })
  end)

  it("describes the library and the user's functions from their annotations", function()
    assert_has(
      session "?mx.nd.load\n?Dense\n?mx.time\ndo\n---Doubles.\n---@param x number Any.\nfunction f(x) end end\n?f", {
        "mx.nd.load(path)", "Reads a .params", "mx.nn.Dense(units, {activation", "use_bias = true",
        "mx.time(): number", "f(x)\n\nDoubles.\n\nParameters\n  x  (number) Any.",
      })
  end)

  it("searches, suggests, and shows source", function()
    assert_has(session "?pool2\n?mx.nd.zeroes\n??mx.scope\n?",
      { "mx.nn.MaxPool2D", "mean 'zeros'", "function mx.scope(", "%who" })
  end)

  it("has a page for everything in the library", function()
    local text = session [[
      local seen, queue = { [mx] = true }, { mx }
      for _, space in ipairs(queue) do
        for name, value in pairs(space) do
          if value == value and not seen[value] and not tostring(name):find "^_" and space ~= mx.sym then
            seen[value], queue[#queue + 1] = true, space == mx and type(value) == "table" and value or nil
            help(value)
          end
        end
      end print "all done"]]
    assert.matches("all done$", text)
  end)
end)

describe("a command", function()
  it("times code, and keeps what it makes", function()
    assert.matches("^42\ntime: [%d.]+ %S+ elapsed, .* of CPU\n6\n[%d.]+ %S+ a run",
      session "%time local x = 6; x *\n7\nx\n%timeit x + 1")
  end)

  it("lists variables with the bytes of their arrays", function()
    local text = session "local x = mx.nd.ones { 100, 3 }:astype 'float64'\nboth = { x, x, mx.nd.ones { 2 } }\n%who"
    assert.matches("\nboth +2,408 .*\nx +2,400  <NDArray %(100, 3%) float64", text)
    assert.is_nil(text:find "print")
  end)

  it("loads files, changes folder and runs the shell", function()
    local scratch <close> = shell.scratch()
    shell.write(scratch "a file.lua", "#!/usr/bin/env mxlua\nlocal kept = 5\nerror 'late'")
    assert_has(
      session(("%%cd %s\n!ls; exit 3\n%%load a file.lua\nkept * 11\n%%load missing\n%%woh"):format(scratch.path)),
      { "a file.lua\n[status 3]", "a file.lua:3: late", "\n55\n", "cannot read missing", "no command %woh" })
  end)
end)

describe("coroutines", function()
  it("behave as in lua5.4", function()
    local script = [[
      print(pcall(coroutine.wrap(function() error "e" end)))
      local w = coroutine.wrap(function(...) print(coroutine.yield(...)) end)
      print(w(1, nil)) print(w(3)) print(pcall(function() w() end))
      print(pcall(coroutine.wrap(function()
        local _ <close> = setmetatable({}, { __close = function() error("closing", 0) end })
        error {}
      end)))
      print(coroutine.resume(coroutine.running())) print(pcall(coroutine.resume, 1)) print(pcall(coroutine.wrap))]]
    assert.are.same(shell.run({ "lua5.4" }, script), shell.run({ shell.mxlua }, script))
  end)
end)
