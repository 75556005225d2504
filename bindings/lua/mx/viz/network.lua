-- A symbol's graph in Graphviz's DOT language.
local Figure = require "mx.viz.figure"
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local layers = require "mx.viz.layers"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"
local values = require "mx.viz.values"

---@class mx.NetworkOptions
---@field title? string The graph's name.
---@field shape? table<string, integer[]> Of the inputs. With it, edges are labelled with shapes.
---@field hide_weights? boolean True by default.

---@class mx.Network: mx.Figure
---@field source string
---@overload fun(symbol: any, settings: mx.NetworkOptions?): mx.Network
local Network = Figure:extend "Network"

local SIGNATURE = {
  { "title", arguments.string, "plot" },
  { "shape", arguments.any, false },
  { "hide_weights", arguments.boolean, true },
}
local MOST_ATTRIBUTES = 5

---A string of several lines. Graphviz would act on a backslash or an entity in it.
local function quoted(lines)
  local escaped = {}
  for i, line in ipairs(lines) do escaped[i] = terminal.printable(line):gsub('[\\"]', "\\%0"):gsub("&", "&amp;") end
  return ('"%s"'):format(table.concat(escaped, "\\n"))
end

local function appearance(node, has_weights)
  if node.op == "null" then return ('label=%s, shape=oval, fillcolor="#b5ded6"'):format(quoted { node.name }) end
  local lines = { node.name, node.op }
  for _, key in ipairs(tables.sorted_keys(node.attrs)) do
    if not key:find "^__" and #lines < 2 + MOST_ATTRIBUTES then lines[#lines + 1] = key .. " = " .. node.attrs[key] end
  end
  return ('label=%s, fillcolor="%s"'):format(quoted(lines), has_weights and "#f4c7b8" or "#d9e4f0")
end

function Network:init(symbol, settings)
  settings = values.options("plot_network", SIGNATURE, settings)
  local nodes, roles = layers.of("plot_network", symbol, settings.shape or nil)
  local function is_shown(number)
    return not settings.hide_weights or roles[number] ~= "weight" and roles[number] ~= "state"
  end
  local lines = { ("digraph %s {"):format(quoted { settings.title }),
    '  node [shape=box, style=filled, fontname="sans"];' }
  for number, node in ipairs(nodes) do
    local has_weights = false
    for _, input in ipairs(node.inputs) do has_weights = has_weights or roles[input.node] == "weight" end
    lines[#lines + 1] = is_shown(number) and ("  n%d [%s];"):format(number, appearance(node, has_weights)) or nil
    for _, input in ipairs(node.inputs) do
      local label = input.shape and (" [label=%s]"):format(quoted { " " .. errors.shape(input.shape) }) or ""
      lines[#lines + 1] = is_shown(input.node) and ("  n%d -> n%d%s;"):format(input.node, number, label) or nil
    end
  end
  self.source = table.concat(lines, "\n") .. "\n}\n"
end

function Network:__tostring() return self.source:sub(1, -2) end

local function source_of(network) return network.source end

Network._formats = { [".dot"] = source_of, [".gv"] = source_of }

return Network
