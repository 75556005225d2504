-- What the losses do beyond Gluon's, whose values gluon_spec.lua has.
require "spec.support.assertions"
local mx = require "mx"
local nd, loss = mx.nd, mx.loss
local A = nd.array

describe("softmax cross-entropy", function()
  local logs = A { { 0.5, 0.25, 0.25 }, { 0.125, 0.125, 0.75 } }:log()

  it("gives an ignored label no loss and no gradient", function()
    for ignored, dtype in pairs { [-100] = "int64", [-1] = "float32", [255] = "uint8", [2] = "int32" } do
      local logits, labels = logs + 3, A({ 1, ignored }, { dtype = dtype })
      local loss_of = loss.SoftmaxCrossEntropyLoss { ignore_label = ignored }
      logits:attach_grad()
      local losses = mx.autograd.record(function() return loss_of(logits, labels) end)
      losses:backward()
      assert.close({ math.log(4), 0 }, losses)
      assert.close({ { 0.5, -0.75, 0.25 }, { 0, 0, 0 } }, logits.grad)
      local inputs = { mx.sym.var "logits", mx.sym.var "labels" }
      assert.close(losses, mx.nn.SymbolBlock(loss_of(table.unpack(inputs)), inputs)(logits, labels))
      assert.fails_with(function() loss_of(logits, A { 1, 3 }) end, "from 0 to 2")
    end
  end)

  it("refuses a label that is a fraction", function()
    assert.fails_with(function() loss.SoftmaxCELoss { from_logits = true } (logs, A { 1, 0.9 }) end, "whole numbers")
  end)

  it("smooths labels, however they and the predictions are given", function()
    local smooth = A { { 0.1, 0.8, 0.1 }, { 0.1, 0.1, 0.8 } }
    local expected = -(smooth * logs):sum { axis = 1 }
    local function smoothed(options, ...)
      options.label_smoothing = 0.3
      return loss.SoftmaxCELoss(options)(...)
    end
    assert.close(expected, smoothed({}, logs + 3, A { 1, 2 }))
    assert.close(expected, smoothed({ axis = 0 }, logs.T, A { 1, 2 }))
    assert.close(expected, smoothed({ from_logits = true }, logs, A { { 1 }, { 2 } }))
    assert.close(expected, smoothed({ sparse_label = false }, logs + 3, A { { 0, 1, 0 }, { 0, 0, 1 } }))
    assert.close({ expected:item(1), 0 }, smoothed({ ignore_label = -1 }, logs, A { 1, -1 }))
  end)
end)

describe("a loss of yes or no", function()
  it("refuses a label that is neither, eagerly and in a plan that has run before", function()
    local binary = loss.LogisticLoss { label_format = "binary" }
    for loss_of, bad_labels in pairs {
      [loss.SigmoidBCELoss()] = { -1, 2, 255 },
      [loss.SigmoidBCELoss { from_sigmoid = true }] = { 1.5 },
      [binary] = { -1 },
      [loss.LogisticLoss()] = { 2 },
      [loss.HingeLoss()] = { -2, 2 },
      [loss.SquaredHingeLoss()] = { 255 },
    } do
      local preds = A { 0.5, 0.5 }
      local function eager(labels) return loss_of(preds, labels) end
      for _, run in ipairs { eager, mx.compile(eager) } do
        for _, bad in ipairs(bad_labels) do
          run(A { 0, 1 })
          assert.fails_with(function() run(A { 0, bad }) end, "expected labels from", "got " .. bad)
        end
      end
    end
    assert.fails_with(function() loss.CosineEmbeddingLoss()(A { { 1 } }, A { { 1 } }, A { 2 }) end, "from -1 to 1")
  end)

  it("takes any label that is ignored or has no weight", function()
    local logits, weights = A { { 0, 1 } }, A { { 2, 0 } }
    logits:attach_grad()
    weights:attach_grad()
    local losses = mx.autograd.record(function() return loss.SigmoidBCELoss()(logits, A { { 0.25, -1 } }, weights) end)
    losses:backward()
    assert.close({ math.log(2) }, losses)
    assert.close({ { 0.25, 0 } }, logits.grad)
    assert.close({ { math.log(2) / 2, (math.log(1 + math.exp(1)) + 1) / 2 } }, weights.grad)
    local ignoring = loss.SigmoidBCELoss { ignore_label = 255 }
    assert.close({ math.log(2) / 2 }, ignoring(logits, A({ { 1, 255 } }, { dtype = "uint8" })))
    assert.fails_with(function() ignoring(logits, A { { 2, 255 } }) end, "got 2")
  end)
end)

describe("a loss", function()
  it("refuses transposed labels", function()
    assert.fails_with(function() loss.L2Loss()(nd.ones { 2, 3 }, nd.ones { 3, 2 }) end, "(3, 2)", "(2, 3)")
    assert.close({ 1, 1 }, loss.L1Loss()(nd.ones { 2, 3 }, nd.zeros { 6, 1 }))
  end)

  it("never spreads its samples over their weights", function()
    assert.close({ 10, 40 }, loss.L1Loss()(A { 1, 2 }, A { 0, 0 }, A { { 10 }, { 20 } }))
    assert.fails_with(function() loss.L1Loss()(nd.ones { 2, 1 }, nd.ones { 2 }, nd.ones { 3 }) end, "weight", "(3)")
  end)

  it("of signs takes 0 for -1", function()
    local preds = A { 0.5, 0.5 }
    for _, name in ipairs { "HingeLoss", "SquaredHingeLoss", "LogisticLoss" } do
      assert.close(loss[name]()(preds, A { -1, 1 }), loss[name]()(preds, A { 0, 1 }))
    end
    assert.close({ 1 }, loss.CosineEmbeddingLoss()(A { { 1, 0 } }, A { { 2, 0 } }, A { 0 }))
  end)

  it("of integers does not wrap", function()
    assert.close({ 200 }, loss.L2Loss()(A({ 10 }, { dtype = "uint8" }), A({ 30 }, { dtype = "uint8" })))
  end)
end)
