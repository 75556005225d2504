-- Reads LuaLS annotations from source text.
local host = require "vm.repl.host"
local sources = require "vm.repl.sources"
local tables = require "mx.internal.tables"

local annotations = {}

---@class repl.Item
---@field name string
---@field type string
---@field doc string

---@class repl.Doc
---@field prose string
---@field params repl.Item[]
---@field returns repl.Item[]
---@field fields repl.Item[]
---@field class? string
---@field parent? string
---@field signature? string A function's type, from @type or @overload.
---@field code? string The line under the comment.
---@field chunk_name? string

---A type ends at the first space that is outside brackets and does not follow a colon or a comma.
---@return string type
---@return string rest
local function split_type(text)
  local masked = text
  for _, brackets in ipairs { "%b()", "%b{}", "%b<>" } do
    masked = masked:gsub(brackets, function(inside) return ("x"):rep(#inside) end)
  end
  local last = masked:find "[^:,]%s" or #text
  return text:sub(1, last), text:match("^%s*(.*)", last + 1)
end

local function named_item(text)
  local name, rest = text:match "^(%S*)%s*(.*)"
  local kind, doc = split_type(rest)
  return { name = name, type = kind, doc = doc }
end

local function add_tag(doc, tag, text)
  if tag == "param" or tag == "field" then
    table.insert(doc[tag .. "s"], named_item(text))
  elseif tag == "return" then
    local kind, rest = split_type(text)
    local name, description = rest:match "^(%S*)%s*(.*)"
    table.insert(doc.returns, { name = name == "#" and "" or name, type = kind, doc = description })
  elseif tag == "class" then
    doc.class, doc.parent = text:match "^[%w_.]+", text:match ": ([%w_.]+)"
  elseif tag == "type" or tag == "overload" then
    doc.signature = split_type(text)
  end
end

---The comment that ends just above a line.
---@param lines string[]
---@param number integer
---@return repl.Doc
function annotations.above(lines, number)
  local doc, prose, first = { params = {}, returns = {}, fields = {}, code = lines[number] }, {}, number
  while lines[first - 1] and lines[first - 1]:find "^%s*%-%-" do first = first - 1 end
  for i = first, number - 1 do
    local tag, text = lines[i]:match "^%s*%-%-%-@(%a+)%s*(.*)"
    if tag then add_tag(doc, tag, text) else prose[#prose + 1] = lines[i]:match "^%s*%-+%s*(.*)" end
  end
  doc.prose = table.concat(prose, " ")
  return doc
end

---@param chunk_name string
---@return string prose The comment that a file starts with.
function annotations.header(chunk_name)
  local lines, number = sources.lines(chunk_name), 1
  while lines[number] and lines[number]:find "^%-%- " do number = number + 1 end
  return annotations.above(lines, number).prose
end

local classes, definitions

local function define(name, doc, chunk_name)
  doc.chunk_name, definitions[name] = chunk_name, definitions[name] or {}
  table.insert(definitions[name], doc)
end

local function index_file(chunk_name)
  local lines = sources.lines(chunk_name)
  for number, line in ipairs(lines) do
    if (lines[number - 1] or ""):find "^%s*%-%-%-" and not line:find "^%s*%-%-" then
      local doc = annotations.above(lines, number)
      local name = line:match "^function [%w_.:]-([%w_]+)%(" or line:match "^[%w_. ]-([%w_]+) ="
      if name then define(name, doc, chunk_name) end
      if doc.class then classes[doc.class] = doc end
      for _, field in ipairs(doc.fields) do
        local described = { prose = field.doc, signature = field.type, params = {}, returns = {}, fields = {} }
        if field.type:find "^fun%(" then define(field.name:match "[^?]*", described, chunk_name) end
      end
    end
  end
end

local function index_library()
  if classes then return end
  classes, definitions = {}, {}
  for _, chunk_name in ipairs(tables.sorted_keys(host.sources)) do
    if chunk_name:find "^@mx/" then index_file(chunk_name) end
  end
end

---@param name string With or without its "mx." or "nn.".
---@return repl.Doc?
function annotations.class(name)
  index_library()
  return classes[name] or classes["mx." .. name] or classes["nn." .. name]
end

---@param name string The last part: "zeros".
---@return repl.Doc[] docs Of whatever the library defines under that name.
function annotations.named(name)
  index_library()
  return definitions[name] or {}
end

return annotations
