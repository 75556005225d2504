-- Where values are shown: on standard output, or in a notebook, which takes richer forms than text.
local errors = require "mx.internal.errors"

local display = {}

---Set by the Jupyter kernel.
---@type fun(value: any)?
display.notebook = nil

---What a value's `__display` metamethod gives: its forms by media type, such as "text/html".
---@param value any
---@return table<string, any> forms
function display.forms(value)
  local metatable = getmetatable(value)
  local render = type(metatable) == "table" and rawget(metatable, "__display")
  local given, forms = render and render(value) or {}, {}
  if type(given) ~= "table" or given[1] ~= nil then
    errors.raise("__display: expected a table by media type, got %s", errors.show(given))
  end
  for media_type, form in pairs(given) do forms[media_type] = form end
  return forms
end

---@param value any
function display.show(value) (display.notebook or print)(value) end

return display
