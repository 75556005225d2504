-- mx.AttrScope: attributes for the nodes that are yet to be made.
local scopes = require "mx.symbol.scopes"

---Gives these attributes to every node and variable made while `fn` runs, or until the returned scope is closed.
---@param attributes table<string, any>
---@param fn? function
---@return any ...
return function(attributes, fn)
  return scopes.within("AttrScope", { tags = scopes.with_tags(attributes) }, fn)
end
