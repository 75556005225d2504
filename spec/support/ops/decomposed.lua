-- An operator as it is saved for MXNet, to be called on arrays.
local mx = require "mx"

---@param op string
---@return fun(...: any): mx.NDArray call Takes the inputs, and then a table of attributes.
return function(op)
  return function(...)
    local arguments, variables = { ... }, {}
    local attributes = table.remove(arguments)
    for i in ipairs(arguments) do variables[i] = mx.sym.var("input" .. i) end
    local operands = table.move(variables, 1, #variables, 1, { [#variables + 1] = attributes })
    local saved = mx.sym[op](table.unpack(operands)):tojson()
    assert(not saved:find(('"op": "%s"'):format(op), 1, true), op .. " was saved as it is")
    return mx.nn.SymbolBlock(mx.sym.load_json(saved), variables)(table.unpack(arguments))
  end
end
