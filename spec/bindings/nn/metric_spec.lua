require "spec.support.assertions"
local mx = require "mx"
local nd = mx.nd

describe("mx.metric", function()
  it("finds a registered class by name", function()
    local Gap = mx.metric.EvalMetric:extend("Gap", { score = function(_, label, pred) return pred - label end })
    mx.metric.register(Gap)
    local gap = mx.metric.create("gap", "gap")
    gap:update(nd.array { 1, 2 }, nd.array { 2, 5 })
    assert.same({ "gap", 2 }, { gap:get() })
  end)

  it("lets a subclass of Loss do without labels too", function()
    local mean = mx.metric.Loss:extend "Mean" ()
    assert.equal("loss nan", tostring(mean))
    mean:update(nil, nd.array { 1, 3 })
    assert.equal("loss 2.0000", tostring(mean))
  end)

  local scores = nd.array { { 1, 5, 2 }, { 9, 5, 2 }, { 1, 2, 3 } }

  local function measure(metric, labels, preds)
    metric:update(labels and labels[{ { 1, 2 } }], preds[{ { 1, 2 } }])
    metric:update(labels and { labels[{ { 3, 3 } }] }, { preds[{ { 3, 3 } }] })
    return (select(2, metric:get()))
  end

  it("weighs every sample alike, whatever the batches", function()
    local labels = nd.array({ 1, 1, 0 }, { dtype = "int32" })
    assert.close(1 / 3, measure(mx.metric.Accuracy(), labels, scores))
    assert.close(2 / 3, measure(mx.metric.Accuracy(), labels, nd.array { 1, 2, 0 }))
    assert.close(2 / 3, measure(mx.metric.TopKAccuracy(2), labels, scores))
    assert.close(30 / 9, measure(mx.metric.Loss(), nil, scores))
    local preds = nd.array { { 1 }, { 0 }, { 4 } }
    assert.close(5 / 3, measure(mx.metric.MAE(), labels, preds))
    assert.close(17 / 3, measure(mx.metric.MSE(), labels, preds))
    assert.close(math.sqrt(17 / 3), measure(mx.metric.RMSE(), labels, preds))
  end)

  it("prints, resets, and refuses labels that do not fit", function()
    local accuracy = mx.metric.Accuracy()
    accuracy:update(nd.zeros { 3 }, scores)
    accuracy:reset()
    accuracy:update(nd.array { 1, 0, 2 }, scores)
    assert.equal("accuracy 1.0000", tostring(accuracy))
    assert.fails_with(function() accuracy:update(nd.zeros { 2 }, scores) end, "Accuracy", "(2)", "(3, 3)")
    assert.fails_with(function() accuracy:update(scores, nd.zeros { 3 }) end, "Accuracy", "(3)", "(3, 3)")
  end)
end)

describe("a metric", function()
  local A, loss = nd.array, mx.loss

  local function value(name, labels, preds, of_loss)
    local metric = mx.metric.create(name)
    metric:update(A(labels), A(preds), of_loss)
    return (select(2, metric:get()))
  end

  local function refuses(name, labels, preds, ...)
    assert.fails_with(function() value(name, labels, preds) end, ...)
  end

  it("of two classes or of correlation is over all samples", function()
    local labels, preds = { 0, 0, 0, 1, 1, 1, 0, 1 }, { 0.1, 0.2, 0.9, 0.8, 0.7, 0.3, 0.4, 0.6 }
    -- 3 of each class are right. The deviations of the predictions have a product of 0.4 with the labels', and 0.6.
    for name, expected in pairs { f1 = 3 / 4, mcc = 1 / 2, pearsonr = 0.4 / math.sqrt(2 * 0.6) } do
      local metric = mx.metric.create(name)
      for i = 1, #labels do metric:update(A { labels[i] }, A { preds[i] }) end
      assert.close(expected, select(2, metric:get()))
    end
  end)

  it("reads one score as its loss does", function()
    local logits, chances, labels, signs = { { 0.2 }, { -1 }, { 3 }, { -2 } }, {}, { 1, 0, 0, 1 }, { 1, -1, -1, 1 }
    local surprise, brier = 0, 0
    for i, row in ipairs(logits) do
      chances[i] = 1 / (1 + math.exp(-row[1]))
      surprise = surprise - math.log(labels[i] == 1 and chances[i] or 1 - chances[i]) / 4
      brier = brier + (chances[i] - labels[i]) ^ 2 / 4
    end
    for _, case in ipairs {
      { labels, logits, loss.SigmoidBCELoss() },
      { labels, chances, loss.SigmoidBCELoss { from_sigmoid = true } },
      { signs, logits, loss.LogisticLoss() },
      { labels, chances },
    } do
      for name, expected in pairs { acc = 0.5, top_k_acc = 0.5, f1 = 0.5, mcc = 0, ce = surprise, mse = brier } do
        assert.close(expected, value(name, table.unpack(case)))
      end
    end
    assert.equal(0.5, value("acc", signs, logits, loss.HingeLoss()))
    assert.fails_with(function() value("ce", signs, logits, loss.HingeLoss()) end, "not probabilities")
    assert.close(1, value("mae", { 2 }, { 0 }, loss.PoissonNLLLoss()))
  end)

  it("reads scores of classes as their loss does", function()
    local chances = A { { { 0.5, 0.25, 0.25 }, { 0.125, 0.125, 0.75 } } }
    local logs, labels = chances:log(), { { 0, 1 } }
    for _, case in ipairs {
      { labels, (logs + 5):totable(), loss.SoftmaxCELoss() },
      { labels, logs:totable(), loss.SoftmaxCELoss { from_logits = true } },
      { labels, logs:swapaxes(1, 2):totable(), loss.SoftmaxCELoss { axis = 1 } },
      { { { { 1, 0, 0 }, { 0, 1, 0 } } }, logs:totable(), loss.SoftmaxCELoss { sparse_label = false } },
      { { { { 1, 0, 0 }, { 0, 1, 0 } } }, chances:totable() },
    } do
      for name, expected in pairs { acc = 0.5, top_k_acc = 0.5, ce = math.log(4), perplexity = 4 } do
        assert.close(expected, value(name, table.unpack(case)))
      end
    end
  end)

  it("leaves out the label that it or its loss ignores", function()
    local labels, chances = { 0, -1, 1 }, { { 0.75, 0.25 }, { 0 / 0, 0.5 }, { 0.75, 0.25 } }
    assert.equal(0.5, value(mx.metric.Accuracy { ignore_label = -1 }, labels, chances))
    assert.close(4 / math.sqrt(3), value(mx.metric.Perplexity(-1), labels, chances))
    assert.equal(1, value("f1", { 1, -1 }, { { 0, 1 }, { 0, 1 } }, loss.SoftmaxCELoss { ignore_label = -1 }))
  end)

  it("takes one-hot labels beside logits", function()
    assert.equal(0.5, value("accuracy", { { 0, 1, 0 }, { 1, 0, 0 } }, { { -1.5, 2, 0 }, { 0, 0.5, -1 } }))
  end)

  it("of numbers leaves out what the loss ignores", function()
    local ignoring = mx.loss.SigmoidBCELoss { ignore_label = -1, from_sigmoid = true }
    assert.close(0.25, value("mae", { 1, -1, 0 }, { 0.75, 0.5, 0.25 }, ignoring))
    assert.close(1, value("pearsonr", { 1, -1, 0 }, { 0.75, 0.9, 0.25 }, ignoring))
  end)

  it("refuses what it cannot read in one way", function()
    local scores = { { 2, -1.5, 0 }, { 0, 1, 0 } }
    refuses("acc", { 1, 0 }, { 2.5, -1 }, "probabilities from 0 to 1", "loss")
    refuses("acc", { 1, 0 }, { 2, -3 }, "probabilities from 0 to 1")
    refuses("f1", { 1, 0 }, { 0.2, -0.1 }, "probabilities from 0 to 1")
    refuses("perplexity", { 1, 0 }, scores, "probabilities from 0 to 1")
    refuses("acc", { { 1, 0, 1 }, { 0, 1, 0 } }, scores, "probabilities from 0 to 1")
    refuses("acc", { 1, 3 }, scores, "from 0 to 2, got 3")
    refuses("top_k_acc", { -1, 0 }, scores, "got -1", "ignore_label")
    refuses("acc", { 0.5, 0 }, scores, "whole numbers")
    refuses("f1", { 1, 0 }, scores, "two classes")
    refuses("mse", { { 1, 2 }, { 3, 4 }, { 5, 6 } }, scores, "(3, 2)", "(2, 3)")
    refuses("acc", { { 0, 1 } }, { { { 0, 1 }, { 1, 0.5 } } }, "'axis'")
  end)

  it("is NaN if a prediction is, and a correlation is if a series is constant", function()
    for _, name in ipairs { "acc", "top_k_acc", "f1", "mcc", "pearsonr", "ce", "mse" } do
      local figure = value(name, { 0, 1, 1 }, { 0.25, 0 / 0, 0.75 })
      assert.is_true(figure ~= figure, name)
    end
    local figure = value("pearsonr", { 1, 2 }, { 3, 3 })
    assert.is_true(figure ~= figure)
  end)

  it("of one's own weighs a batch's mean by its samples", function()
    local metric = mx.metric.create(function(label, pred) return (pred - label):mean():item() end)
    metric:update(A { 0, 0, 0 }, A { 1, 2, 3 })
    metric:update(A { 0 }, A { 10 })
    assert.equal(4, select(2, metric:get()))
  end)
end)
