-- Prints docs/operators.md from the registry. `./dev docs` runs it, from the root of the repository.
local mx = require "mx"

local INTRODUCTION = [[
# Operators

This page is made from the registry by `./dev docs`. Each operator is a function of `nd` and of `sym`, and a method of
arrays and symbols. It takes its inputs, then attributes in the order shown, then a table of named ones.
`_contrib_X`, `_linalg_X`, `_image_X` and `_random_X` are also `nd.contrib.X` and so on. Names, defaults and results are
those of MXNet 1.9.1, so axes and indices count from 0. `mx.ops.info(name)` describes every attribute.

```lua
local nd = mx.nd
local a = nd.array { { 4, 2 }, { 2, 3 } }
local factor = nd.linalg.potrf(a)
print(nd.linalg.trsm(factor, a, { transpose = true }), a:sum(1, true))
print(nd.random.gamma(2, 0.5, { shape = { 3 } }))                -- _random_gamma
print(nd.random.poisson(nd.array { 1, 50 }, { shape = { 3 } }))  -- _sample_poisson, as the parameter is an array
print(nd.random.exponential(10), nd.random.randn(2, 3))          -- here the parameter is the mean, as in MXNet
print(nd.histogram(a, 2)[1])                                     -- several outputs come as a list
```

In the tables, the inputs come before the semicolon, and an attribute with no default is required. Tuning hints that are
accepted and have no effect are left out, as are the `_sparse_` and `_np` aliases. The `_np` operators are those of
graphs from [MXNet's NumPy mode](mxnet.md#numpy-mode-and-mxnet-20).

| Mark | Meaning |
|---|---|
| `input!` | The operator writes to this input. In a symbol it is an auxiliary state |
| † | No gradient: backward through it is an error |
| § | A composite: it has no kernel, and runs as the operators that it is made of |
| ‡ | Not in the CPU build of MXNet 1.9.1 |
]]

-- The first pattern that matches a missing name gives its row.
local GAPS = {
  { "Quantisation", "quantize", "calibrate", "intgemm" },
  { "Graph sampling for DGL", "_dgl_", "edge_id" },
  { "MXNet's own machinery", "^_sg_", "^_Cached", "^_Fused", "^_N%a+$", "^_CustomFunction" },
  { "NumPy mode, with a shape that depends on the data", "npi_unique", "nonzero", "bincount" },
  { "NumPy mode, others", "^_np" },
  { "Others", "" },
}

local WIDTH = 120

local function code(text) return "`" .. text .. "`" end
local function is_numpy(name) return name:find "^_np" ~= nil end
local function row(...) print("| " .. table.concat({ ... }, " | ") .. " |") end

local function paragraph(text)
  local line
  print()
  for word in text:gmatch "%S+" do
    if line and #line + 1 + #word > WIDTH then print(line) end
    line = line and #line + 1 + #word <= WIDTH and line .. " " .. word or word
  end
  print(line)
end

local function sort_names(names)
  local function key(name) return name:gsub("^_contrib_", ""):gsub("^_+", ""):lower() .. " " .. name end
  table.sort(names, function(a, b) return key(a) < key(b) end)
  return names
end

local function listed(names) return code(table.concat(sort_names(names), "`, `")) end

local function arguments_of(info)
  local inputs, attributes = table.move(info.inputs, 1, #info.inputs, 1, {}), {}
  for _, position in ipairs(info.mutates) do inputs[position] = inputs[position] .. "!" end
  if info.variadic then inputs[#inputs + 1] = "..." end
  for _, attribute in ipairs(info.attributes) do
    local default = attribute.default and "=" .. attribute.default or ""
    if attribute.type ~= "ignored" then attributes[#attributes + 1] = attribute.name .. default end
  end
  local text = table.concat(inputs, ", ") .. (#attributes > 0 and "; " .. table.concat(attributes, ", ") or "")
  return text == "" and "" or code(text)
end

local function print_operator(info, is_in_mxnet)
  local has_inputs = #info.inputs > 0 or info.variadic
  local names = { code(info.name) ..
  (has_inputs and not info.differentiable and "†" or "") .. (is_in_mxnet and "" or "‡") ..
  (info.composite and "§" or "") }
  for _, alias in ipairs(info.aliases) do
    if not (is_numpy(alias) or alias:find "^_sparse_") then names[#names + 1] = code(alias) end
  end
  row(table.concat(names, ", "), arguments_of(info), (info.doc:gsub("[|*<]", "\\%0")))
end

local registered, families = {}, {}
for _, name in ipairs(mx.ops.list()) do
  local info = mx.ops.info(name)
  registered[name] = info
  if info.name == name then
    families[info.family] = families[info.family] or {}
    table.insert(families[info.family], name)
  end
end

local in_mxnet, missing = {}, {}
for line in io.lines "spec/fixtures/mxnet_operators.txt" do
  local name = line:match "%S+"
  for spelling in line:gmatch "%S+" do in_mxnet[spelling] = true end
  if not registered[name] then missing[#missing + 1] = name end
end

local family_names, links = {}, {}
for family in pairs(families) do family_names[#family_names + 1] = family end
for i, family in ipairs(sort_names(family_names)) do links[i] = ("[%s](#%s)"):format(family, family) end

io.write(INTRODUCTION)
paragraph(("The families are %s. Last comes [what is missing](#missing)."):format(table.concat(links, ", ")))
for _, family in ipairs(family_names) do
  print(("\n## %s\n\n| Operator | Arguments | Result |\n|---|---|---|"):format(family:gsub("^.", string.upper)))
  for _, name in ipairs(sort_names(families[family])) do print_operator(registered[name], in_mxnet[name]) end
end

print "\n## Missing\n\nThe CPU build of MXNet 1.9.1 has these operators, and mxlua does not."
print "\n| Kind | Operators |\n|---|---|"
for _, gap in ipairs(GAPS) do
  local names, rest = {}, {}
  for _, name in ipairs(missing) do
    local matches = false
    for i = 2, #gap do matches = matches or name:find(gap[i]) ~= nil end
    table.insert(matches and names or rest, name)
  end
  if #names > 0 then row(gap[1], listed(names)) end
  missing = rest
end
