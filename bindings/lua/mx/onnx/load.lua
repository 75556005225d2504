-- mx.onnx.load: reads a file, inlines its functions, rewrites the patterns that we have kernels for, imports each
-- node, and makes a block of the result.
local Graph = require "mx.onnx.load.graph"
local Model = require "mx.onnx.load.block"
local autograd = require "mx.autograd"
local errors = require "mx.internal.errors"
local inline_functions = require "mx.onnx.load.functions"
local known = require "mx.onnx.load.known"
local parameters = require "mx.onnx.load.parameters"
local patterns = require "mx.onnx.load.patterns"
local ports = require "mx.onnx.load.ports"
local program = require "mx.onnx.load.program"
local reader = require "mx.onnx.load.reader"

local FIRST_OPSET, LATEST_OPSET = 7, 29

local function describe_all(protos, what, problems)
  local described = {}
  for i, proto in ipairs(protos) do
    local port, unsupported = ports.describe(proto)
    if unsupported then problems:add(("an %s is %s, which is not supported"):format(what, unsupported), port.name) end
    described[i] = port
  end
  return described
end

local function check_opset(model)
  for _, graph in ipairs(model.graphs) do
    for _, node in ipairs(graph.nodes) do
      local opset = node.domain == "" and (node.opset or 0)
      if opset and (opset < FIRST_OPSET or opset > LATEST_OPSET) then
        local problem = ("expected an opset from %d to %d, got %d"):format(FIRST_OPSET, LATEST_OPSET, opset)
        model.problems:add(problem, node.name)
      end
    end
  end
end

local function import(path)
  local _ <close> = autograd.pause()
  local proto = reader.model(path)
  inline_functions(proto)
  local model = Graph.of_model(proto)
  local main, problems = model.graphs[1], model.problems
  if not main.outputs[1] then errors.raise "its graph has no output" end
  check_opset(model)
  for _, pattern in ipairs(patterns) do
    for _, graph in ipairs(model.graphs) do pattern(graph) end
    Graph.tidy(model)
  end
  local parts = { _proto = proto, metadata = {} }
  parts.inputs = describe_all(main.input_ports, "input", problems)
  parts.outputs = describe_all(main.output_ports, "output", problems)
  parts._program = program.new(main)
  for _, node in ipairs(main.nodes) do parts._is_quantized = parts._is_quantized or node.is_never_folded end
  local survey = { proto = proto, inputs = parts.inputs, outputs = parts.outputs, problems = problems }
  if problems[1] then return survey end
  local found, constants = parameters.divide(model)
  parts._found, parts._constants = found, { __index = constants }
  for _, entry in ipairs(proto.metadata_props) do parts.metadata[entry.key or ""] = entry.value end
  survey.net = Model(parts)
  return survey
end

local loader = {}

---@class mx.onnx.Survey
---@field proto table
---@field inputs mx.onnx.Port[]
---@field outputs mx.onnx.Port[]
---@field problems mx.onnx.Problems
---@field net mx.onnx.Model? If there are none.

---Raises only if the file is not a well-formed model.
---@param path string
---@return mx.onnx.Survey
function loader.survey(path)
  if type(path) ~= "string" then errors.raise("load: expected a path, got %s", errors.show(path)) end
  local is_loaded, survey = errors.try(known.at_once, import, path)
  if is_loaded then return survey end
  if type(survey) ~= "string" then error(survey, 0) end
  return errors.raise("cannot load '%s': %s", path, errors.reason(survey))
end

---@param path string
---@return mx.onnx.Model
function loader.load(path)
  local survey = loader.survey(path)
  return survey.net or errors.raise("cannot load '%s': the graph cannot be imported:%s", path, survey.problems:list())
end

return loader
