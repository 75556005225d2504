-- What can be learnt about a value: its members, its name in the library, its documentation and its options.
local annotations = require "vm.repl.annotations"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local mx = require "mx"
local publish = require "mx.np.publish"
local sources = require "vm.repl.sources"
local statistics = require "mx.internal.statistics"
local tables = require "mx.internal.tables"

local inspect = {}

local MOST_ANCESTORS = 32
local METHODS = { ["mx.NDArray"] = "mx.nd.methods", ["mx.Symbol"] = "mx.symbol.methods" }

---@param value any
---@return string? name Of the value's class.
function inspect.class_name(value)
  local name = rawget(debug.getmetatable(value) or {}, "__name")
  return type(name) == "string" and name or nil
end

---@param value any
---@return boolean
function inspect.is_class(value)
  return type(value) == "table" and (inspect.class_name(value) or ""):find "^class " ~= nil
end

---The fields and methods of a value, inherited ones too, found without running its code.
---@param value any
---@return table<string, any> members A field that is computed on demand is `true`.
function inspect.members(value)
  local members, class_name = {}, inspect.class_name(value)
  local holder = METHODS[class_name] and require(METHODS[class_name]) or value
  -- Brings in the modules that load on first use.
  if rawequal(value, mx) or rawequal(value, package.loaded["mx.np"] or mx) then pairs(value) end
  for _ = 1, MOST_ANCESTORS do
    for key, member in next, type(holder) == "table" and holder or {} do
      if type(key) == "string" and members[key] == nil then members[key] = member end
    end
    local metatable = debug.getmetatable(holder)
    local index = metatable and rawget(metatable, "__index")
    if not index then break end
    holder = type(index) == "table" and index or metatable -- A class that computes fields still holds its methods.
  end
  local class = class_name and annotations.class(class_name)
  for _, field in ipairs(class and class.fields or {}) do
    local name = field.name:match "^[%w_]+"
    if name and members[name] == nil then members[name] = true end
  end
  return members
end

---Follows `a.b[1]:c` at the end of some tokens. It calls nothing but `__index`.
---@param scope repl.Scope
---@param tokens repl.Token[]
---@param last integer
---@return any value Nil if there is none.
function inspect.resolve(scope, tokens, last)
  local keys = {}
  while tokens[last] do
    local token, before = tokens[last], tokens[last - 1] or {}
    if token.kind == "name" and before.text ~= "." and before.text ~= ":" then
      local value = scope:get(token.text)
      for i = #keys, 1, -1 do
        local found, member = pcall(function() return value[keys[i]] end)
        if not found then return nil end
        value = member
      end
      return value
    elseif token.kind == "name" then
      keys[#keys + 1], last = token.text, last - 2
    elseif token.text == "]" and (tokens[last - 2] or {}).text == "[" then
      local key = tonumber(before.text) or before.kind == "string" and before.text:sub(2, -2) or scope:get(before.text)
      keys[#keys + 1], last = key or false, last - 3
    else
      return nil
    end
  end
end

local paths

---Names all that the library offers, each by its shortest path.
local function name_library()
  local named, queue = { [mx] = "mx" }, { mx }
  local function visit(holder, prefix)
    local members = inspect.members(holder)
    for _, key in ipairs(tables.sorted_keys(members)) do
      local member = rawget(holder, key)
      if (type(member) == "function" or type(member) == "table") and not named[member] and not key:find "^_" then
        local own_name = inspect.is_class(member) and rawequal(rawget(holder, member.__name), member) and member.__name
        named[member] = prefix .. (own_name or key)
        queue[#queue + 1] = type(member) == "table" and member or nil
      end
    end
  end
  for _, holder in ipairs(queue) do visit(holder, named[holder] .. ".") end
  for class_name, module in pairs(METHODS) do visit(require(module), class_name:sub(4) .. ":") end
  return named
end

---@return table<any, string> paths Such as "mx.nn.Dense", by value.
function inspect.library()
  paths = paths or name_library()
  return paths
end

---@param value any
---@return mx.OperatorInfo? info If the value is an operator, of arrays or of symbols.
function inspect.operator(value)
  if type(value) ~= "function" then return nil end
  local _, descriptor = debug.getupvalue(statistics.operator_behind[value] or value, 1)
  for name, operator in pairs(type(descriptor) == "userdata" and core.operators or {}) do
    if rawequal(select(2, debug.getupvalue(operator, 1)), descriptor) then return core.op_info(name) end
  end
end

---A function of mx.np may have several names, and be made by another. It is then described at one of its names, and its
---parameters where it is made.
---@param plain function
---@return repl.Doc?
local function published_doc(plain)
  local info = debug.getinfo(plain, "S")
  local own = annotations.above(sources.lines(info.source), info.linedefined)
  for _, name in ipairs(own.prose == "" and publish.names[plain] or {}) do
    for _, doc in ipairs(annotations.named(name)) do
      if doc.chunk_name == info.source and doc.prose ~= "" then
        return own.params[1] and setmetatable({ prose = doc.prose }, { __index = own }) or doc
      end
    end
  end
  return own
end

---@param value function|table A function or a class.
---@return repl.Doc?
function inspect.doc(value)
  if publish.plain[value] then return published_doc(publish.plain[value]) end
  local name = (inspect.library()[value] or ""):match "[%w_]*$"
  local fn = type(value) == "table" and inspect.members(value).init or value
  local info = debug.getinfo(fn --[[@as function]], "S")
  -- By name first, as a function that is wrapped, made by another or written in C is described where it is named.
  for _, doc in ipairs(annotations.named(name)) do
    local is_bound_here = info.what == "C" and (not doc.code or doc.code:find "= core%.")
    local is_elsewhere = doc.code and doc.code:find "^function" and fn == value and info.what ~= "C"
        and sources.lines(info.source)[info.linedefined]:find "^function"
    if is_bound_here or doc.chunk_name == info.source and not is_elsewhere then return doc end
  end
  if type(value) == "table" then return name ~= "" and annotations.class(name) or nil end
  return info.what ~= "C" and annotations.above(sources.lines(info.source), info.linedefined) or nil
end

local function is_signature(list)
  local first = type(list) == "table" and rawget(list, 1)
  return type(first) == "table" and type(rawget(first, 2)) == "table" and rawget(first[2], "accepts") ~= nil
end

---The arguments that a library class or function checks. A constructor may work them out as it runs, so it is started,
---and stopped as it comes to read them.
---@return mx.Argument[]?
local function checked_arguments(value)
  local fn, signature = inspect.is_class(value) and value.init or value, nil
  if type(fn) ~= "function" or not sources.is_built_in(debug.getinfo(fn, "S").source) then return nil end
  if fn ~= value then
    local probe = coroutine.create(function() value() end)
    debug.sethook(probe, function()
      if debug.getinfo(2, "f").func ~= arguments.read then return end
      signature = select(2, debug.getlocal(2, 2))
      error "found"
    end, "c")
    coroutine.resume(probe)
  end
  for position = 1, debug.getinfo(fn, "u").nups do
    local _, upvalue = debug.getupvalue(fn, position)
    signature = signature or is_signature(upvalue) and upvalue or nil
  end
  return signature
end

---@class repl.Option: repl.Item
---@field default? string
---@field is_required? boolean
---@field choices? string[]

local DTYPES = require("mx.internal.spelling").DTYPES

local SPELLINGS = { True = "true", False = "false", None = "nil" }

---The registry spells values as Python does.
local function as_lua(default, kind)
  if not default or SPELLINGS[default] then return SPELLINGS[default] end
  if kind == "choice" or kind == "dtype" then return ('"%s"'):format(default) end
  return (default:gsub("^[([](.-),?[])]$", "{%1}"))
end

local function operator_options(info)
  local list = {}
  for _, attribute in ipairs(info.attributes) do
    local choices = attribute.choices
    list[#list + 1] = attribute.type ~= "ignored" and {
      name = attribute.name,
      type = choices and ('"%s"'):format(table.concat(choices, '"|"')) or attribute.type,
      default = as_lua(attribute.default, attribute.type),
      is_required = attribute.required,
      doc = attribute.doc or "",
      choices = choices or attribute.type == "dtype" and DTYPES or nil,
    } or nil
  end
  return list
end

local function annotated_options(doc)
  local list = {}
  for _, param in ipairs(doc and doc.params or {}) do
    local class_name = param.type:match "mx%.[%a.]+Options" or param.type:match "mx%.Placement"
    local class = class_name and annotations.class(class_name)
    while class do
      for _, field in ipairs(class.fields) do
        list[field.name] = { name = field.name:match "[^?]*", type = field.type, doc = field.doc }
      end
      class = class.parent and annotations.class(class.parent)
    end
    for name, kind in param.type:gmatch "[{,] ?([%w_]+)%??: ([^,}%s]+)" do
      if not param.type:find "fun%(" then list[name] = { name = name, type = kind, doc = "" } end
    end
  end
  local ordered = {}
  for i, name in ipairs(tables.sorted_keys(list)) do ordered[i] = list[name] end
  return ordered
end

---What a function or class takes by name.
---@param value any
---@return repl.Option[]
function inspect.options(value)
  local operator = inspect.operator(value)
  if operator then return operator_options(operator) end
  if type(value) ~= "function" and not inspect.is_class(value) then return {} end
  local plain = publish.plain[value]
  local signature = not plain and checked_arguments(value) or nil
  local list = signature and {} or annotated_options(inspect.doc(value))
  for _, name in ipairs(plain and not list[1] and core.parameters(plain) or {}) do
    list[#list + 1] = { name = name, type = "", doc = "" }
  end
  for i, argument in ipairs(signature or {}) do
    local default, kind = argument[3], argument[2]
    local is_none = default == false and kind ~= arguments.boolean
    local shown = is_none and "nil" or default ~= nil and errors.show(default) or nil
    list[i] = { name = argument[1], type = kind.name, doc = "", default = shown, is_required = default == nil }
  end
  for _, option in ipairs(list) do
    option.choices = option.name == "dtype" and DTYPES or {}
    for choice in (option.name == "dtype" and "" or option.type):gmatch "[\"']([%w_]+)[\"']" do
      table.insert(option.choices, choice)
    end
  end
  return list
end

return inspect
