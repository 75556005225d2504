-- Values as MXNet spells them in the attributes of a graph.
local spelling = {}

spelling.DTYPES = { "float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool" }

---With as few digits as read back exactly, and a point in any locale.
local function of_number(number)
  local short = tostring(number)
  return ((tonumber(short) == number and short or ("%.17g"):format(number)):gsub(",", "."))
end

---@param value any
---@return string? text Nil unless the value is text, a number, a boolean or a list of numbers.
function spelling.of(value)
  if type(value) == "boolean" then return value and "True" or "False" end
  if type(value) == "string" then return not value:find "\0" and value or nil end
  if type(value) == "number" then return of_number(value) end
  if type(value) ~= "table" or value[1] == nil and next(value) then return nil end
  local items = {}
  for i, item in ipairs(value) do
    if type(item) ~= "number" then return nil end
    items[i] = of_number(item)
  end
  return ("(%s%s)"):format(table.concat(items, ", "), #items == 1 and "," or "")
end

local NOT_FINITE = { inf = math.huge, ["-inf"] = -math.huge, nan = 0 / 0, ["-nan"] = 0 / 0 }

---@param text string Python 2 ends some integers with an L.
---@return number?
function spelling.read_number(text) return tonumber((text:gsub("L$", ""))) or NOT_FINITE[text] end

return spelling
