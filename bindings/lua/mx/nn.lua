-- Layers, with Gluon's names, options and defaults.
local activations = require "mx.nn.activations"
local basic = require "mx.nn.basic"
local composite = require "mx.nn.cells.composite"
local containers = require "mx.nn.containers"
local convolution = require "mx.nn.convolution"
local gated = require "mx.nn.cells.gated"
local lora = require "mx.nn.lora"
local normalization = require "mx.nn.normalization"
local pooling = require "mx.nn.pooling"
local quantize = require "mx.nn.quantize"
local recurrent = require "mx.nn.recurrent"
local spatial = require "mx.nn.spatial"

---@class mx.nn
local nn = {
  Block = require "mx.nn.block",
  Parameter = require "mx.nn.parameter",
  SymbolBlock = require "mx.nn.symbol_block",

  Concurrent = containers.Concurrent,
  Identity = containers.Identity,
  Lambda = containers.Lambda,
  Sequential = containers.Sequential,

  Dense = basic.Dense,
  Dropout = basic.Dropout,
  Embedding = basic.Embedding,
  Flatten = basic.Flatten,

  Conv1D = convolution.Conv1D,
  Conv2D = convolution.Conv2D,
  Conv3D = convolution.Conv3D,
  Conv1DTranspose = convolution.Conv1DTranspose,
  Conv2DTranspose = convolution.Conv2DTranspose,
  Conv3DTranspose = convolution.Conv3DTranspose,
  DeformableConvolution = spatial.DeformableConvolution,
  ModulatedDeformableConvolution = spatial.ModulatedDeformableConvolution,

  PixelShuffle1D = spatial.PixelShuffle1D,
  PixelShuffle2D = spatial.PixelShuffle2D,
  PixelShuffle3D = spatial.PixelShuffle3D,
  ReflectionPad2D = spatial.ReflectionPad2D,

  MaxPool1D = pooling.MaxPool1D,
  MaxPool2D = pooling.MaxPool2D,
  MaxPool3D = pooling.MaxPool3D,
  AvgPool1D = pooling.AvgPool1D,
  AvgPool2D = pooling.AvgPool2D,
  AvgPool3D = pooling.AvgPool3D,
  GlobalMaxPool1D = pooling.GlobalMaxPool1D,
  GlobalMaxPool2D = pooling.GlobalMaxPool2D,
  GlobalMaxPool3D = pooling.GlobalMaxPool3D,
  GlobalAvgPool1D = pooling.GlobalAvgPool1D,
  GlobalAvgPool2D = pooling.GlobalAvgPool2D,
  GlobalAvgPool3D = pooling.GlobalAvgPool3D,

  BatchNorm = normalization.BatchNorm,
  BatchNormReLU = normalization.BatchNormReLU,
  GroupNorm = normalization.GroupNorm,
  InstanceNorm = normalization.InstanceNorm,
  LayerNorm = normalization.LayerNorm,
  RMSNorm = normalization.RMSNorm,
  SyncBatchNorm = normalization.SyncBatchNorm,

  GRU = recurrent.GRU,
  LSTM = recurrent.LSTM,
  RNN = recurrent.RNN,
  MultiHeadAttention = require "mx.nn.attention",

  RecurrentCell = require "mx.nn.cells.cell",
  GRUCell = gated.GRUCell,
  LSTMCell = gated.LSTMCell,
  LSTMPCell = gated.LSTMPCell,
  RNNCell = gated.RNNCell,
  Conv1DGRUCell = gated.Conv1DGRUCell,
  Conv2DGRUCell = gated.Conv2DGRUCell,
  Conv3DGRUCell = gated.Conv3DGRUCell,
  Conv1DLSTMCell = gated.Conv1DLSTMCell,
  Conv2DLSTMCell = gated.Conv2DLSTMCell,
  Conv3DLSTMCell = gated.Conv3DLSTMCell,
  Conv1DRNNCell = gated.Conv1DRNNCell,
  Conv2DRNNCell = gated.Conv2DRNNCell,
  Conv3DRNNCell = gated.Conv3DRNNCell,
  BidirectionalCell = composite.BidirectionalCell,
  DropoutCell = composite.DropoutCell,
  ModifierCell = composite.ModifierCell,
  ResidualCell = composite.ResidualCell,
  SequentialRNNCell = composite.SequentialRNNCell,
  VariationalDropoutCell = composite.VariationalDropoutCell,
  ZoneoutCell = composite.ZoneoutCell,

  Activation = activations.Activation,
  ELU = activations.ELU,
  GELU = activations.GELU,
  LeakyReLU = activations.LeakyReLU,
  PReLU = activations.PReLU,
  SELU = activations.SELU,
  SiLU = activations.SiLU,
  Swish = activations.Swish,

  dequantize = quantize.dequantize,
  quantize = quantize.quantize,

  functional_call = require "mx.nn.functional",

  lora = lora.lora,
  merge_lora = lora.merge,
}

---Gives a copy of a block whose convolutions and dense layers run in int8, and a report of the error that this causes.
---Layers stay in float32 as far as `max_error` needs, which is 0.1 of the outputs' standard deviation by default.
---@param block nn.Block
---@param samples (mx.NDArray|mx.NDArray[])[] Batches like those that it will see: each an input, or a list of them.
---@param options? { max_error: number? }
---@return nn.SymbolBlock quantized
---@return mx.int8.Report report
function nn.quantize_int8(block, samples, options) return require "mx.int8.block" (block, samples, options) end

-- Gluon's second names, for blocks that can be compiled. Here all can.
nn.HybridBlock, nn.HybridLambda, nn.HybridSequential = nn.Block, nn.Lambda, nn.Sequential
nn.HybridConcurrent, nn.HybridRecurrentCell = nn.Concurrent, nn.RecurrentCell
nn.HybridSequentialRNNCell = nn.SequentialRNNCell

return nn
