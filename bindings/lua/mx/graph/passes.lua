-- The built-in passes. Each is given a copy of the graph to change.
local core = require "mx.core"
local gradient = require "mx.graph.gradient"
local options = require "mx.internal.options"
local printing = require "mx.graph.print"
local variables = require "mx.symbol.variables"

---@type table<string, mx.Pass>
local passes = {}

---@param name string
---@param known string[] Its options.
---@param run fun(graph: mx.Graph, settings: table, who: string)
local function define(name, known, run)
  passes[name] = function(graph, settings)
    run(graph, options.check(name, settings, known), name)
    return graph
  end
end

---@param graph mx.Graph
---@param field "shape"|"dtype"|"stype"|"ctx"
---@return table<string, any> known By the name of the value.
local function by_value(graph, field)
  local known = {}
  for _, node in ipairs(graph:nodes()) do
    for _, value in ipairs(node.outputs) do
      known[value.name] = value[field]
    end
  end
  return known
end

---After a pass that changes the nodes, what described the old ones no longer holds.
---@param graph mx.Graph
local function forget_descriptions(graph)
  for _, key in ipairs { "shapes", "dtypes", "stypes", "storage_plan", "contexts", "memory_plan", "json", "ir" } do
    graph.attrs[key] = nil
  end
end

define("LoadJSON", { "json" }, function(graph, settings)
  graph.flat = core.graphs.from_json(settings.json or graph:attr "json")
  forget_descriptions(graph)
end)

define("SaveJSON", {}, function(graph)
  graph.attrs.json = graph.flat:to_json()
end)

define("PrintGraphIR", {}, function(graph)
  graph.attrs.ir = graph:ir()
end)

define("InferShape", { "shapes", "partial" }, function(graph, settings, who)
  variables.declare(who, graph.flat, "shape", settings.shapes)
  graph.flat:infer_shapes(who, settings.partial)
  graph.attrs.shapes = by_value(graph, "shape")
end)

define("InferType", { "dtypes", "partial" }, function(graph, settings, who)
  variables.declare(who, graph.flat, "dtype", settings.dtypes)
  graph.flat:infer_types(who, settings.partial)
  graph.attrs.dtypes = by_value(graph, "dtype")
end)

define("InferStorageType", { "stypes", "strict" }, function(graph, settings, who)
  variables.declare_storage(who, graph.flat, settings.stypes, settings.strict)
  graph.flat:infer_storage(who)
  graph.attrs.stypes, graph.attrs.storage_plan = by_value(graph, "stype"), printing.storage_plan(graph.flat)
end)

define("OrderMutation", {}, function(graph, _, who)
  graph.flat:order_mutation(who)
  forget_descriptions(graph)
end)

define("Gradient", { "grad_req", "mirror", "aggregate" }, function(graph, settings, who)
  local flat = graph.flat
  local by_itself = gradient.choose_mirrored(who, flat, settings.mirror)
  flat:order_mutation(who)
  local reqs = gradient.requests(who, flat, settings.grad_req)
  flat:gradient(who, reqs, by_itself, gradient.aggregator(settings.aggregate))
  forget_descriptions(graph)
end)

define("PlaceDevice", { "ctx", "group2ctx" }, function(graph, settings, who)
  graph.flat:place(who, settings.ctx, settings.group2ctx)
  forget_descriptions(graph)
  graph.attrs.contexts = by_value(graph, "ctx")
end)

define("PlanMemory", { "reuse_memory" }, function(graph, settings, who)
  graph.flat:complete(who)
  graph.attrs.memory_plan = printing.memory_plan(graph.flat:plan(who, settings.reuse_memory == false))
end)

for _, name in ipairs(core.graphs.optimizing_passes) do
  define(name, {}, function(graph)
    graph.flat:complete(name)
    graph.flat:optimize(name)
    forget_descriptions(graph)
  end)
end

return passes
