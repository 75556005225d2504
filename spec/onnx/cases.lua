-- The first half of `./dev onnx`: exports models and operators for compare.py.
--
--   mxlua spec/onnx/cases.lua FOLDER FILTER quick|all
require "spec.onnx.models"
require "spec.onnx.operators"
require "spec.onnx.edges"
require "spec.onnx.numpy"
