-- Graphs and memory plans as text.
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

local printing = {}

---@param value mx.Value
---@return string text Such as "float32 (2, 3)", with as much as is known.
local function type_text(value)
  local words = { value.stype ~= "default" and value.stype or nil } ---@type string[]
  words[#words + 1] = value.dtype
  words[#words + 1] = value.shape and errors.shape(value.shape)
  return table.concat(words, " ")
end

---@param nodes mx.Node[]
---@param value { node: integer, output: integer? }
---@return string text "%data" for a variable, and otherwise "%3" or "%3[2]".
local function reference(nodes, value)
  local node = nodes[value.node]
  local output = value.output and #node.outputs > 1 and ("[%d]"):format(value.output) or ""
  return "%" .. (node.op == "null" and node.name or value.node) .. output
end

---@param nodes mx.Node[]
---@param node mx.Node
---@return string
local function call_text(nodes, node)
  local parts = {}
  for i, input in ipairs(node.inputs) do
    parts[i] = reference(nodes, input)
  end
  for _, key in ipairs(tables.sorted_keys(node.attrs)) do
    parts[#parts + 1] = not key:find "^__" and ("%s=%s"):format(key, node.attrs[key]) or nil
  end
  local text = ("%s(%s)"):format(node.op, table.concat(parts, ", "))
  for i, earlier in ipairs(node.control_deps) do
    text = text .. (i == 1 and " after " or ", ") .. reference(nodes, { node = earlier })
  end
  return text
end

---@param node mx.Node
---@return string
local function annotation(node)
  local types = {}
  for _, output in ipairs(node.outputs) do
    types[#types + 1] = (output.shape or output.dtype or output.stype ~= "default") and type_text(output) or nil
  end
  return (types[1] and " : " .. table.concat(types, ", ") or "") .. (node.ctx and " on " .. tostring(node.ctx) or "")
end

---PrintGraphIR: a line for each node.
---@param flat userdata|table A flat graph.
---@return string
function printing.ir(flat)
  local nodes, lines, heads = flat:nodes(), { "graph {" }, {}
  for number, node in ipairs(nodes) do
    if node.op == "null" then
      lines[#lines + 1] = ("  var %%%s%s"):format(node.name, annotation(node))
    else
      lines[#lines + 1] = ("  %%%d %s = %s%s"):format(number, node.name, call_text(nodes, node), annotation(node))
    end
  end
  for i, head in ipairs(flat:heads()) do
    heads[i] = reference(nodes, head)
  end
  return ("%s\n  return %s\n}"):format(table.concat(lines, "\n"), table.concat(heads, ", "))
end

---@class mx.PlannedValue: mx.Value
---@field place "arena"|"array"|"view"|"sparse" An array is an output's or a gradient's. A sparse value is not planned.
---@field bytes integer
---@field offset integer? In its context's part of the arena.

---@class mx.MemoryPlan
---@field planned_bytes integer Of the intermediate values and workspaces, as they share memory.
---@field unshared_bytes integer Of the intermediate values of the graph as written, with no reuse.
---@field values mx.PlannedValue[] In the order in which they are made, workspaces included.
local MemoryPlan = { __name = "mx.MemoryPlan" }

---@param plan mx.MemoryPlan
---@return string
function printing.plan_summary(plan)
  return ("%d bytes planned for intermediates, of %d unshared"):format(plan.planned_bytes, plan.unshared_bytes)
end

function MemoryPlan:__tostring()
  local row = "%-8s %-6s %12s %12s  %s"
  local lines = { printing.plan_summary(self), row:format("context", "place", "offset", "bytes", "value") }
  for _, value in ipairs(self.values) do
    local described = value.name .. (value.shape and " " .. type_text(value) or "")
    lines[#lines + 1] = row:format(value.ctx, value.place, value.offset or "", value.bytes, described)
  end
  return table.concat(lines, "\n")
end

---@param plan table
---@return mx.MemoryPlan plan Now printable.
function printing.memory_plan(plan)
  return setmetatable(plan, MemoryPlan)
end

---@class mx.StoragePlan
---@field [integer] { name: string, op: string, stype: mx.Stype, inputs: mx.Stype[], dispatch: string }
local StoragePlan = { __name = "mx.StoragePlan" }

function StoragePlan:__tostring()
  local row = "%-8s %-10s %s"
  local lines = { row:format("dispatch", "storage", "node") }
  for _, node in ipairs(self) do
    local reads = node.dispatch ~= "dense" and node.inputs[1] and " of " .. table.concat(node.inputs, ", ") or ""
    lines[#lines + 1] = row:format(node.dispatch, node.stype, ("%s (%s)%s"):format(node.name, node.op, reads))
  end
  return table.concat(lines, "\n")
end

---@param flat userdata|table
---@return mx.StoragePlan
function printing.storage_plan(flat)
  local plan = setmetatable({}, StoragePlan)
  for _, node in ipairs(flat:nodes()) do
    local entry = { name = node.name, op = node.op, stype = node.outputs[1].stype, dispatch = node.dispatch }
    entry.inputs = {}
    for i, input in ipairs(node.inputs) do entry.inputs[i] = input.stype end
    plan[#plan + 1] = node.op ~= "null" and entry or nil
  end
  return plan
end

return printing
