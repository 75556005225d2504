local mx = require "mx"
local shell = require "spec.support.shell"

local nd, nn, sym, viz = mx.nd, mx.nn, mx.sym, mx.viz

local function saved(figure, name)
  local scratch <close> = shell.scratch()
  figure:save(scratch(name))
  return shell.read(scratch(name))
end

-- The width, height and colour type of a PNG file, and the bytes of its first row. gzip does the inflating, and
-- complains of the trailer, which is zlib's.
local function decode(png)
  assert.are.equal("\137PNG\r\n\26\n", png:sub(1, 8))
  local width, height, _, colour_type = string.unpack(">I4I4BB", png, 17)
  local at, stream = 9, {}
  while at < #png do
    local length, kind = string.unpack(">I4c4", png, at)
    stream[#stream + 1], at = kind == "IDAT" and png:sub(at + 8, at + 7 + length) or nil, at + 12 + length
  end
  local raw = shell.run("gzip -d", "\31\139\8\0\0\0\0\0\0\0" .. table.concat(stream):sub(3) .. "\0\0\0\0").out
  local channels, filter, row = ({ [0] = 1, [2] = 3, [6] = 4 })[colour_type], raw:byte(), {}
  for i = 1, width * channels do
    local left = row[i - channels] or 0
    row[i] = (raw:byte(i + 1) + ({ [0] = 0, left, 0, left // 2, left })[filter]) % 256
  end
  return { width = width, height = height, channels = channels, row = row }
end

describe("mx.viz.plot", function()
  it("draws on a terminal", function()
    local lines = {}
    for line in tostring(viz.plot({ 0, 10 }, { 0, 4 }, { columns = 30, rows = 5 })):gmatch "[^\n]+" do
      lines[#lines + 1] = line:gsub("\27%[%d+m", ""):gsub("\226[\160-\163].", "*")
    end
    assert.matches("^4 ┤ +%*+$", lines[1])
    assert.matches("^0 ┤%*+$", lines[5])
    assert.matches("^ +0 .* 10$", lines[7])
  end)

  it("puts points where the axes say, and breaks lines at values that are not finite", function()
    local svg = saved(viz.plot({ 0, 1, 2, 3, 4 }, nd.array { 0, 10, 0 / 0, 5, 10 }), "a.SVG")
    local x0, y0, x1, y1, x3, y3 = svg:match 'points="(%S+),(%S+) (%S+),(%S+)".-points="(%S+),(%S+) '
    assert.near(3 * (x1 - x0), x3 - x0, 0.3)
    assert.near((y0 + y1) / 2, tonumber(y3), 0.2)
    assert.is_true(y1 - y0 < 0)
  end)

  it("takes lines in each form", function()
    local expected = saved(viz.plot({ { 1, 2, 4 }, { 3, 1, 0 } }, { labels = { "a", "b" } }), "a.svg")
    assert.are.equal(expected, saved(viz.plot { b = nd.array { 3, 1, 0 }, a = { 1, nd.array { 2 }, 4 } }, "a.svg"))
    assert.are.equal(expected,
      saved(viz.plot(nd.array { { 1, 3 }, { 2, 1 }, { 4, 0 } }, { labels = { "a", "b" } }), "a.svg"))
  end)

  it("thins a long line, and keeps its spikes", function()
    local y = nd.zeros { 50000 }
    y[12345] = 1
    local points, heights = saved(viz.plot(y), "a.svg"):match 'points="(.-)"', {}
    for height in points:gmatch ",(%S+)" do heights[tonumber(height)] = true end
    assert.is_true(#points < 50000)
    assert.is_not_nil(next(heights, (next(heights))))
  end)

  it("puts ticks on round dates and times", function()
    local function labels(first, last)
      return tostring(viz.plot({ first, last }, { 0, 1 }, { dates = true, columns = 60 })):match "[^\n]*$":gsub("  +",
        "|")
    end
    local new_year = 1704067200 -- Of 2024, a leap year.
    assert.matches("2024%-01|2024%-02|2024%-03|2024%-04$", (labels(new_year, new_year + 91 * 86400)))
    assert.matches("2024|2025|2026|2027|2028$", (labels(new_year - 1, new_year + 1461 * 86400)))
    assert.matches("01%-01 00:00|01%-01 01:00|01%-01 02:00$", (labels(new_year, new_year + 7200)))
    assert.error_matches(function() labels(0, 1e15) end, "seconds since 1970")
  end)

  it("copes with any numbers", function()
    for _, y in ipairs { {}, { 5 }, { 0, 0 }, { 0 / 0 }, { -1.7e308, 1.7e308 }, { 0, 5e-324 }, { 1, 1 + 2 ^ -52 },
      { math.mininteger, math.maxinteger }, { 1e308, 1e308 }, { -1, 1 / 0 } } do
      for _, figure in ipairs { viz.plot(y), viz.plot(y, y, { log_y = true }), viz.histogram(y),
        viz.scatter(y, y), viz.bar(y), y[1] and viz.heatmap { y } } do
        local text = tostring(figure) .. saved(figure, "a.svg")
        assert.is_nil(text:find "nan" or text:find '"[^<>"]*inf[^<>"]*"')
      end
    end
  end)

  it("keeps a user's text as text", function()
    local figure = viz.plot({ ["</text>&"] = { 1, 2 } }, { title = "%s\27[2J\0\255é<" })
    assert.matches(">&lt;/text&gt;&amp;<", saved(figure, "a.svg"), 1, true)
    assert.matches(">%s\u{FFFD}[2J\u{FFFD}\u{FFFD}é&lt;<", saved(figure, "a.svg"), 1, true)
    assert.is_nil(tostring(figure):find("\27[2J", 1, true))
  end)

  it("saves a PNG of the size asked for", function()
    local png = decode(saved(viz.plot({ 1, 2 }, { width = 320, height = 200, title = "é", ylabel = "y" }), "a.png"))
    assert.are.same({ 320, 200, 3, 255 }, { png.width, png.height, png.channels, png.row[1] })
  end)

  it("explains mistakes", function()
    for message, mistake in pairs {
      ["a y for each of 2 x values, got 3"] = function() viz.plot({ 1, 2 }, { 1, 2, 3 }) end,
      ["a number as item 2, got 'x'"] = function() viz.plot { 1, "x" } end,
      ["did you mean 'title'"] = function() viz.plot({ 1 }, { titel = "" }) end,
      ["an integer from 320 to 4096"] = function() viz.plot({ 1 }, { width = 1e9 }) end,
      ["ends in .png or .svg, got 'a.pdf'"] = function() viz.plot { 1 }:save "a.pdf" end,
      ["cannot save 'no/folder/a.svg'"] = function() viz.plot { 1 }:save "no/folder/a.svg" end,
      ["got shape (2, 5, 5)"] = function() viz.image(nd.zeros { 2, 5, 5 }) end,
      ["a group for each of 1 points, got 2"] = function() viz.scatter({ 1 }, { 1 }, { groups = { 1, 2 } }) end,
      ["bar: expected a y for each of 1 x values"] = function() viz.bar({ "a" }, { 1, 2 }) end,
      ["heatmap: expected a matrix"] = function() viz.heatmap { 1, 2 } end,
      ["expected 2 names as 'xticks', got 1"] = function() viz.heatmap({ { 1, 2 } }, { xticks = { "a" } }) end,
      ["a block or a symbol"] = function() viz.summary {} end,
    } do
      assert.error_matches(mistake, message, 1, true)
    end
  end)
end)

describe("labels in a PNG file", function()
  -- The pixels of the title's line that are not white, as a string, and how far they reach.
  local function ink(title)
    local pixels = mx.image.imdecode(saved(viz.plot({}, { title = title, width = 320, height = 200 }), "a.png"))
    local columns = pixels[{ { 10, 40 }, { 80, -1 } }]:astype "float32":min { axis = { 0, 2 } }:totable()
    local marks = {}
    for x, darkest in ipairs(columns) do marks[x] = darkest < 200 and "#" or " " end
    return table.concat(marks):match "^ *(.-) *$", pixels:astype "float32"
  end

  it("have each script's own letters", function()
    local seen = {}
    for _, letter in ipairs { "e", "é", "Ж", "λ", "ש", "€" } do
      local sum = select(2, ink(letter)):sum():item()
      assert.is_nil(seen[sum], letter)
      seen[sum] = true
    end
  end)

  it("join Arabic letters, which then leave no gap", function()
    assert.matches("^#+$", (ink "سسس"))
    assert.matches("# +#", (ink "i i"))
  end)
end)

describe("mx.viz.scatter", function()
  it("puts a dot where the axes say, in its group's colour", function()
    local svg = saved(viz.scatter({ 0, 1, 3, 0 / 0 }, { 0, 4, 2, 1 }, { groups = { 10, 9, 10, 9 } }), "a.svg")
    local nine, ten = svg:match '.*<g fill="#0072b2"(.-)</g>', svg:match '.*<g fill="#d55e00"(.-)</g>'
    local x1, y1 = nine:match '^[^<]*<circle cx="(%S+)" cy="(%S+)"[^<]*$'
    local x0, y0, x3, y3 = ten:match 'cx="(%S+)" cy="(%S+)".*cx="(%S+)" cy="(%S+)"'
    assert.near(3 * (x1 - x0), x3 - x0, 0.3)
    assert.near((y0 + y1) / 2, tonumber(y3), 0.2)
    assert.matches(">10<.*>9<", svg) -- The legend is drawn from its end.
  end)

  it("draws coinciding points once", function()
    local x = nd.arange(20000) % 7
    assert.equal(7, select(2, saved(viz.scatter(x, x), "a.svg"):gsub("<circle", "")))
  end)
end)

describe("mx.viz.bar", function()
  local function bars(figure)
    local found, svg = {}, saved(figure, "a.svg")
    for x, y, width, height in svg:gmatch 'x="(%d+)" y="(%d+)" width="(%d+)" height="(%d+)" fill="#0072b2"' do
      found[#found + 1] = { x = x + 0, y = y + 0, width = width + 0, height = height + 0 }
    end
    return found
  end

  it("starts bars at zero, upwards and downwards", function()
    local up, down = table.unpack(bars(viz.bar({ "a", "b", "c" }, { 4, -2, 0 / 0 })))
    assert.near(2 * down.height, up.height, 2)
    assert.equal(up.y + up.height, down.y)
  end)

  it("lies down when the names need room, and takes heights by name", function()
    local long = ("long "):rep(12)
    local first, second = table.unpack(bars(viz.bar { [long .. "a"] = 1, [long .. "b"] = 3 }))
    assert.equal(first.x, second.x)
    assert.near(3 * first.width, second.width, 5)
    assert.is_true(first.y < second.y)
  end)

  it("keeps each height with its own name and series", function()
    local function text(...) return tostring(viz.bar(...)) end
    assert.equal(text({ 0, 1, 10 }, { 5, 3, 4 }), text { [0] = 5, 3, [10] = 4 })
    assert.equal(text({ 1, 2 }, { a = { 3, 1 }, b = { 4, 2 } }), text { a = { 3, 1 }, b = { 4, 2 } })
    assert.equal(text({ 1, 2 }, { { 1, 0 / 0 }, { 2, 3 } }), text { { 1 }, { 2, 3 } })
  end)

  it("cuts text that does not fit, and counts the series that the legend leaves out", function()
    local series = {}
    for i = 1, 9 do series[i .. ("x"):rep(100)] = { i } end
    local svg = saved(viz.bar({ "a" }, series, { title = ("t"):rep(200) }), "a.svg")
    local _, named = svg:gsub(">%dx+…<", "")
    assert.matches(">t+…<", svg)
    assert.equal(9, named + svg:match ">and (%d) more<")
  end)

  it("prints each bar with its value", function()
    assert.equal("a      1  │" .. (" "):rep(5) .. ("█"):rep(10) .. "\nb  -0.50  │" .. ("█"):rep(5),
      (tostring(viz.bar({ "a", "b" }, { 1, -0.5 }, { columns = 30 })):gsub("\27%[%d+m", "")))
  end)
end)

describe("mx.viz.heatmap", function()
  it("colours the cells from the top left, and writes their values", function()
    local figure = viz.heatmap({ { -2, 0 }, { 0 / 0, 1 } }, { xticks = { "<a>", "b" }, yticks = { "c", "d" } })
    local svg = saved(figure, "a.svg")
    assert.matches('fill="#1f5fa8"[^\n]*\n[^\n]*fill="#f7f7f7"[^\n]*\n[^\n]*fill="#bbbbbb"', svg)
    assert.matches(">&lt;a&gt;<.*>%-2<.*>0<.*>1<", svg)
    assert.equal("   <a>  b\nc   -2  0\nd       1", tostring(figure))
  end)

  it("stays small for a large matrix", function()
    local figure = viz.heatmap(nd.zeros { 3000, 40 }, { width = 320, height = 200 })
    assert.is_true(#saved(figure, "a.svg") < 30000)
    assert.equal(17, select(2, tostring(figure):gsub("[^\n]+", "")))
  end)
end)

describe("mx.viz.histogram", function()
  it("counts with the last bin closed", function()
    local figure = viz.histogram(nd.array { { 0, 1, 1, 2 }, { 3.5, 4, 0 / 0, 1 / 0 } }, { bins = 4 })
    assert.are.same({ { 1, 2, 1, 2 }, { 0, 1, 2, 3, 4 } }, { figure.counts, figure.edges })
    assert.are.same({ 1, 1 }, viz.histogram({ -1, 0, 2, 3 }, { bins = 2, range = { 0, 2 } }).counts)
    assert.matches("█", tostring(figure))
  end)
end)

describe("mx.viz.image", function()
  local function row_of(pixels, options) return decode(saved(viz.image(pixels, options), "a.png")).row end

  it("maps values to bytes", function()
    assert.are.same({ 0, 51, 102, 0, 255 }, row_of(nd.array { { 0, 0.2, 0.4, 0 / 0, 1 / 0 } }))
    assert.are.same({ 0, 51, 255 }, row_of(nd.array { { -1, 0, 4 } }))
    assert.are.same({ 3, 3, 9, 9 }, row_of(nd.array({ { 3, 9 } }, { dtype = "uint8" }), { scale = 2 }))
    assert.are.same({ 0, 255 }, row_of({ { 1, 9 } }, { range = { 2, 3 } }))
  end)

  it("finds the channels, and tiles a batch", function()
    local planes = nd.array({ { { 1, 2 } }, { { 3, 4 } }, { { 5, 6 } } }, { dtype = "uint8" })
    assert.are.same({ 1, 3, 5, 2, 4, 6 }, row_of(planes))
    assert.are.same({ 1, 3, 5, 2, 4, 6 }, row_of(planes:transpose { 1, 2, 0 }, { layout = "HWC" }))
    assert.are.same({ 1, 2, 128, 3, 4 }, row_of(planes:expand_dims(1)))
  end)

  it("prints in shades where there is no colour", function()
    local result = shell.run { shell.mxlua, "-e", "mx.viz.image { { 0, 1, 1 }, { 0, 1, 0 } }:show()" }
    assert.are.equal(" @=\n", result.out)
  end)
end)

describe("mx.viz.summary", function()
  -- 8 filters of 3 * 3 * 3 at 2 * 8 * 8 places; then 2 rows of 8 * 4 * 4 into 10 units.
  local CONV_FLOPS, DENSE_FLOPS = 2 * 8 * 27 * 128, 2 * 2 * 128 * 10
  local PARAMS, STATISTICS = 8 * 27 + 8 + 4 * 8 + 128 * 10 + 10, 2 * 8

  local function totals(summary) return { summary.params, summary.trainable_params, summary.flops } end

  it("counts a block, hybridized or not, and leaves it as it was", function()
    local net = nn.Sequential { nn.Conv2D(8, 3), nn.BatchNorm(), nn.MaxPool2D(2), nn.Dense(10) }:initialize()
    for _, input in ipairs { { 2, 3, 10, 10 }, nd.ones { 2, 3, 10, 10 } } do
      local summary = viz.summary(net, input)
      assert.are.same({ PARAMS, PARAMS - STATISTICS, CONV_FLOPS + DENSE_FLOPS }, totals(summary))
      assert.matches("\n  3 +Dense +%(2, 10%) +1,290 +5,120\n", tostring(summary))
      net:hybridize()
    end
    assert.has_error(function() net:summary { 2, 5 } end)
    assert.is_nil(rawget(net[1], "forward"))
    assert.are.same({ 2, 10 }, net(nd.ones { 2, 3, 10, 10 }).shape)
  end)

  it("gives a block its own products, and counts shared parameters once", function()
    local Twice = nn.Block:extend "Twice"
    function Twice:init() self.dense = nn.Dense(4, { use_bias = false }) end

    function Twice:forward(x) return nd.dot(self.dense(self.dense(x)), x.T) end

    local summary = viz.summary(Twice():initialize(), { 3, 4 })
    assert.are.same({ 16, 16, 72 + 96 + 96 }, totals(summary))
    assert.are.same({ 72, 16, 0 }, { summary.layers[1].flops, summary.layers[2].params, summary.layers[3].params })
  end)

  it("counts a symbol", function()
    local net = sym.var "data":Convolution { kernel = { 3, 3 }, num_filter = 8 }:BatchNorm()
        :Pooling { kernel = { 2, 2 }, stride = { 2, 2 } }:FullyConnected { num_hidden = 10 }:SoftmaxOutput()
    local summary = viz.summary(net, { data = { 2, 3, 10, 10 } })
    assert.are.same({ PARAMS, PARAMS - STATISTICS, CONV_FLOPS + DENSE_FLOPS }, totals(summary))
    assert.are.same({ { 2, 8, 8, 8 } }, summary.layers[3].shapes)
  end)

  it("counts the other products", function()
    local a, b = sym.var "a", sym.var "b"
    local function flops(symbol, shapes) return viz.summary(symbol, shapes).flops end
    assert.are.equal(2 * 5 * 2 * 3 * 4,
      flops(sym.batch_dot(a, b, { transpose_a = true }), { a = { 5, 3, 2 }, b = { 5, 3, 4 } }))
    assert.are.equal(2 * 4 * 25 * 3 * 4,
      flops(a:Deconvolution { kernel = { 2, 2 }, num_filter = 6, num_group = 2 }, { a = { 1, 4, 5, 5 } }))
    local scores = sym.contrib.interleaved_matmul_selfatt_qk(a, { heads = 2 })
    assert.are.equal(2 * (2 * 2 * 7 * 7 * 4),
      flops(sym.contrib.interleaved_matmul_selfatt_valatt(a, scores, { heads = 2 }), { a = { 7, 1, 24 } }))
  end)
end)

describe("mx.viz.plot_network", function()
  it("writes DOT, in which names stay text", function()
    local net = sym.var 'a"];\\N&':FullyConnected { num_hidden = 3, name = "fc" }
    local dot = saved(viz.plot_network(net, { shape = { { 2, 5 } } }), "a.dot")
    assert.matches([[n1 [label="a\"];\\N&amp;"]], dot, 1, true)
    assert.matches('n1 -> n4 [label=" (2, 5)"]', dot, 1, true)
    assert.is_nil(dot:find "fc_weight")
    assert.matches("fc_weight", viz.plot_network(net, { hide_weights = false }).source)
  end)
end)
