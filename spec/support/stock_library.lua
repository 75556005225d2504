-- Holds a VM's string and table functions to Lua's own, on seeded random arguments. limits_test.c runs it.
local stock, rounds = ...
local random = math.random
math.randomseed(54)

local function pick(list) return list[random(list.n or #list)] end

local function joined(pieces, most)
  local text = ""
  for _ = 1, random(0, most) do text = text .. pick(pieces) end
  return text
end

local function show(...)
  local shown = table.pack(...)
  for i = 1, shown.n do
    local kind = type(shown[i])
    shown[i] = (kind == "table" or kind == "function" or kind == "userdata") and kind or ("%q"):format(shown[i])
  end
  return table.concat(shown, ", ")
end

local outcomes = { [true] = 0, [false] = 0 }

-- `use` is given each library's function in turn, and the other arguments.
local function compare(library, name, use, ...)
  local expected, got = table.pack(pcall(use, stock[library][name], ...)), show(pcall(use, _G[library][name], ...))
  outcomes[expected[1]] = outcomes[expected[1]] + 1
  if name == "remove" and not expected[1] then -- Early releases of 5.4 blame the wrong argument.
    expected[2] = stock.string.gsub(expected[2], "#1( to 'f' %(position)", "#2%1")
  end
  local wanted = show(table.unpack(expected, 1, expected.n))
  if got ~= wanted then error(("%s(%s): expected %s, got %s"):format(name, show(...), wanted, got)) end
end

local function call(f, ...) return show(f(...)) end

local function iterate(f, ...)
  local next_match, all = f(...), ""
  repeat
    local found = show(next_match())
    all = all .. found .. ";"
  until found == ""
  return all .. show(next_match())
end

local function compare_patterns(subject, pattern, place, replacement)
  compare("string", "find", call, subject, pattern, place, random(8) == 1)
  compare("string", "match", call, subject, pattern, place)
  compare("string", "gmatch", iterate, subject, pattern, place)
  compare("string", "gsub", call, subject, pattern, replacement, place)
end

local LETTERS = { "a", "a", "a", "b", "b", "ab", "A", "1", " ", "(", ")", "]", "-", "^", "%", "$", "\0", "\n", "\xe9" }
local ITEMS = { "a", "b", ".", "a*", "b+", ".-", ".*", "a?", ".?", "%a+", "%W", "[ab]*", "[^a]-", "(a*)", "(.)", "(.-)",
  "()", "((.)b?)", "%1", "%2", "%b()", "%baa", "%bab", "%f[%w]", "%f[^a]", "%f[%z]", "$", "^", "[a-c]",
  "[]-a]", "[%]-]" }
local SCRAPS = { "a", "b", "f", "z", "0", "1", "%", "%", "[", "[", "]", "]", "^", "$", "(", ")", "*", "+", "-", "?",
  ".", "\0", "\xe9" }
local PLACES = table.pack(nil, nil, nil, nil, nil, nil, 0, 1, 2, 3, 9, -1, -3, -20, math.maxinteger, math.mininteger)
local ODD = table.pack(nil, true, 11, 1.5, "2", "a", {}, type)
local TEMPLATE = { "x", "%0", "%1", "%1", "%2", "%%", "%", "\0" }
local LOOKUPS = { show, function() end, function(first) return first == "a" and {} or 2.5 end,
  { a = "A", b = false, [""] = 0, [2] = "two", ab = true } }

for _ = 1, rounds do
  local pattern = random(3) == 1 and joined(SCRAPS, 8) or joined(ITEMS, 4)
  compare_patterns(joined(LETTERS, 9), pattern, pick(PLACES), random(2) == 1 and joined(TEMPLATE, 3) or pick(LOOKUPS))
end
for _ = 1, rounds // 20 do
  compare_patterns(pick(ODD), pick(ODD), pick(ODD), pick(ODD))
  compare("string", "rep", call, pick(ODD), pick(ODD), pick(ODD))
  compare("string", "rep", call, joined(LETTERS, 3), random(-1, 9), random(2) == 1 and joined(LETTERS, 2) or nil)
end
compare("string", "rep", call, "abc", 70001, "--")
compare("string", "rep", call, "ab", 1 << 62)

-- Every class on every byte, and the limits on captures and on choices.
local bytes = ""
for code = 0, 255 do bytes = bytes .. string.char(code) end
for code = 0, 255 do compare("string", "gsub", call, bytes, "%" .. string.char(code), "") end
for _, count in ipairs { 31, 32, 33, 134, 135, 136, 198, 199, 200 } do
  for _, item in ipairs { "()", "(a)", "a?", "a-b", "a+b", "c*" } do
    compare_patterns(("ab"):rep(200), item:rep(count), nil, "%1")
    compare("string", "find", call, ("a"):rep(300), ("(a)"):rep(32) .. item:rep(count))
    compare("string", "find", call, ("a"):rep(300), item:rep(count))
  end
end

-- A proxy shows each read and write, in order.
local function on_list(f, length, ...)
  local log, items = "", { 5, 3, 4, 1, 2 }
  local proxy = setmetatable({}, {
    __len = function() return length end,
    __index = function(_, key)
      log = log .. " r" .. key
      return items[key]
    end,
    __newindex = function(_, key, value) log, items[key] = log .. " w" .. key .. "=" .. show(value), value end,
  })
  return show(f(proxy, ...)) .. log
end

local ORDERS = table.pack(nil, nil, math.ult, function(a, b) return a > b end)
local most, least = math.maxinteger, math.mininteger
for _ = 1, rounds // 10 do
  local length, first, last, to = random(-1, 6), random(-2, 7), random(-2, 7), random(-2, 7)
  compare("table", "insert", on_list, length, table.unpack({ first, last, to }, 1, random(0, 3)))
  compare("table", "remove", on_list, length, random(4) > 1 and first or nil)
  compare("table", "move", on_list, length, first, last, to, random(4) == 1 and {} or nil)
  compare("table", "sort", on_list, length, pick(ORDERS))
  local odd = { pick(ODD), pick(ODD), pick(ODD), pick(ODD), pick(ODD) }
  if type(odd[1]) ~= "table" then
    compare("table", pick { "insert", "remove", "move", "sort" }, call, table.unpack(odd, 1, random(0, 5)))
  end
end
for _, range in ipairs { { 0, most, 1 }, { least, -1, 1 }, { 1, 3, most - 1 }, { 1, 3, most - 2 },
  { most - 1, most, 1 }, { least, least + 1, least + 1 } } do
  compare("table", "move", on_list, 0, table.unpack(range))
end
compare("table", "insert", on_list, most, 1)
compare("table", "insert", on_list, most, 1, 1)
compare("table", "remove", on_list, most, most - 1)

assert(outcomes[true] > 2 * rounds and outcomes[false] > rounds // 4, "the cases are lopsided")
