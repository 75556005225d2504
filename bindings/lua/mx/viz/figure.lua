-- What all figures share.
local Object = require "mx.internal.class"
local core = require "mx.core"
local display = require "mx.internal.display"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

---Something drawn. `tostring` gives it for a terminal.
---@class mx.Figure: mx.Object
---@field _formats table<string, fun(figure: any): string> The contents of a file, by its extension.
---@field [string] any
local Figure = Object:extend "Figure"

---Prints the figure, or in a notebook draws it.
---@return mx.Figure self
function Figure:show()
  display.show(self)
  return self
end

function Figure:__display()
  local render = self._formats[".svg"]
  return { ["image/svg+xml"] = render and render(self) }
end

---Writes the format that the extension names. If that fails, an old file is left whole.
---@param path string Ends in .svg or .png; for a network, in .dot or .gv.
function Figure:save(path)
  local render = type(path) == "string" and self._formats[path:lower():match "%.%w+$"]
  if not render then
    local known = table.concat(tables.sorted_keys(self._formats), " or ")
    return errors.raise("save: expected a path that ends in %s, got %s", known, errors.show(path))
  end
  core.save_text(path, render(self))
end

return Figure
