-- The figures are scikit-learn's, from spec/fixtures/make_metric_fixtures.py.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, metric = mx.nd, mx.metric

local CASES, FLOAT64 = mx.json.decode(shell.read "spec/fixtures/metrics.json"), { dtype = "float64" }

-- In uneven batches, and through a saved state halfway.
local function measure(make, labels, outputs, loss)
  local first, second = make(), make()
  for _, span in ipairs { { 1, 1 }, { 2, 30 } } do first:update(labels[{ span }], outputs[{ span }], loss) end
  second:load_state(first:state())
  for _, span in ipairs { { 31, 33 }, { 34, 60 } } do second:update(labels[{ span }], outputs[{ span }], loss) end
  return select(2, second:get())
end

local function value_of(name, labels, preds, loss)
  local each = metric.create(name)
  each:update(nd.array(labels), nd.array(preds), loss)
  return select(2, each:get())
end

describe("metrics over all samples", function()
  for _, case in ipairs(CASES.classes) do
    it(("agree with scikit-learn on %d classes"):format(#case.confusion), function()
      local labels, logits = nd.array(case.labels), nd.array(case.outputs, FLOAT64)
      for _, form in ipairs { { logits }, { logits, mx.loss.SoftmaxCELoss() }, { logits:softmax() } } do
        assert.close(case.auc, measure(metric.AUC, labels, form[1], form[2]), 1e-12)
        assert.are.same(case.confusion, measure(metric.ConfusionMatrix, labels, form[1], form[2]):totable())
      end
      for name, class in pairs { precision = metric.Precision, recall = metric.Recall } do
        for average, expected in pairs(case[name]) do
          local function make() return class { average = average } end
          assert.close(expected, measure(make, labels, logits), 1e-12)
          assert.close(expected, measure(make, labels, logits:argmax { axis = 1 }), 1e-12)
        end
        assert.close(case[name].binary or case[name].macro, measure(class, labels, logits), 1e-12)
      end
    end)
  end

  it("read one logit as its loss does", function()
    local case, loss = CASES.classes[1], mx.loss.SigmoidBCELoss()
    local labels, logits = nd.array(case.labels), nd.array(case.outputs, FLOAT64)
    local margins = logits[{ {}, { 2, 2 } }] - logits[{ {}, { 1, 1 } }]
    assert.close(case.auc, measure(metric.AUC, labels, margins * 100, loss), 1e-12) -- A sigmoid would make these ties.
    assert.close(case.auc, measure(metric.AUC, labels, margins), 1e-12)
    assert.close(case.recall.binary, measure(metric.Recall, labels, margins, loss), 1e-12)
  end)

  it("give R2 for labels that lie far from 0", function()
    for _, case in ipairs(CASES.quantities) do
      assert.close(case.r2, measure(metric.R2, nd.array(case.labels, FLOAT64), nd.array(case.outputs, FLOAT64)), 1e-7)
    end
    assert.are.same({ 1, 0 },
      { value_of("r2", { 0.1, 0.1, 0.1 }, { 0.1, 0.1, 0.1 }), value_of("r2", { 2, 2 }, { 2, 3 }) })
  end)

  it("leave out ignored labels, and pass NaN on", function()
    local loss, preds = mx.loss.SoftmaxCELoss { ignore_label = -1 }, { { 0, 1 }, { 0, 9 }, { 1, 0 } }
    for _, name in ipairs { "auc", "precision", "recall" } do
      assert.equal(1, value_of(name, { 1, -1, 0 }, preds, loss))
      assert.close(0 / 0, value_of(name, { 1, 0 }, { { 0, 1 }, { 0 / 0, 1 } }, loss))
      assert.close(0 / 0, select(2, metric.create(name):get()))
    end
    assert.close(0 / 0, value_of("auc", { 1, 1 }, { 0.2, 0.4 }))
    assert.fails_with(function() value_of("auc", { 1, 2 }, { 0.2, 0.4 }) end, "AUC", "0 and 1")
    assert.fails_with(function() value_of("recall", { -1, 1 }, { 1, 1 }) end, "Recall", "classes from 0")
  end)

  it("print a confusion matrix with its classes' names", function()
    local matrix = metric.ConfusionMatrix()
    matrix:update(nd.array { 0, 1, 1 }, nd.array { 1, 1, 1 })
    assert.equal("true \\ guessed  no  yes\nno               0    1\nyes              0    2",
      matrix:format { "no", "yes" })
  end)
end)
