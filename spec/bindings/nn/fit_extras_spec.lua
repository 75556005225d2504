-- mx.predict, and mx.fit's named terms, class weights and average.
require "spec.support.assertions"
local fitting = require "spec.support.fitting"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, nn = mx.nd, mx.nn
local fit, loader, problem, weights = fitting.fit, fitting.loader, fitting.problem, fitting.weights

local function assert_close_weights(expected, net)
  for name, values in pairs(weights(net)) do assert.close(expected[name], values) end
end

describe("mx.predict", function()
  it("gives every sample's outputs in order, whatever holds them", function()
    local net, x, y = problem(nn.Dropout(0.5))
    local expected, set = net(x), mx.data.ArrayDataset(x, y)
    local shuffling = mx.data.DataLoader(set, { batch_size = 5, shuffle = true, last_batch = "discard" })
    local _ <close> = mx.autograd.record()
    local batches = { { x[{ { 1, 9 } }], y }, { x[{ { 10, 24 } }], y } }
    for _, data in ipairs { x, set, mx.data.ArrayDataset(x), shuffling, batches } do
      assert.close(expected, mx.predict(net, data))
      assert.close(expected, mx.predict(net, data, { batch_size = 7 }))
    end
  end)

  it("takes several inputs and gives several outputs", function()
    local a, b = nd.arange(5), nd.ones { 5 }
    local sum, difference = mx.predict(function(p, q) return p + q, p - q end, mx.data.ArrayDataset(a, b),
      { labels = false, batch_size = 2 })
    assert.are.same({ { 1, 2, 3, 4, 5 }, { -1, 0, 1, 2, 3 } }, { sum:totable(), difference:totable() })
    assert.fails_with(function() mx.predict(nn.Identity(), 5) end, "predict", "an array, a data set")
    assert.fails_with(function() mx.predict(nn.Identity(), { { nd.ones { 1, 2 } }, { nd.ones { 1, 3 } } }) end, "(2)",
      "(3)")
  end)
end)

describe("mx.fit", function()
  local cross_entropy = mx.loss.SoftmaxCELoss()

  it("descends on the sum of an objective's named terms, and logs each", function()
    local scratch <close> = shell.scratch()
    local function run(combine, options)
      local net, x, y = problem()
      function options.objective(inputs, labels)
        local outputs = net(inputs)
        return combine(cross_entropy(outputs, labels), outputs:square())
      end

      options.validation = loader(x, y, 7)
      return fit(net, loader(x, y, 10), options)[1], net, net(x):square():mean():item()
    end
    local expected, plain = run(function(a, b) return a + b:mean { axis = 1 } end, {})
    local row, net, size = run(function(a, b) return { error = a, size = b } end,
      { log = scratch "log", monitor = "val_size" })
    assert_close_weights(weights(plain), net)
    assert.close({ expected.loss, expected.loss, size }, { row.loss, row.error + row.size, row.val_size })
    assert.matches("^[^\n]*,loss,error,size,val_loss,val_error,val_size\n", shell.read(scratch "log"))
    row, net = run(function(a, b) return { loss = a + b:mean { axis = 1 }, twice = 2 * b } end, {})
    assert_close_weights(weights(plain), net)
    assert.close(2 * size, row.val_twice)
    assert.fails_with(function() run(function(a) return { step = a } end, {}) end, "'step'", "another figure")
    assert.fails_with(function() run(function(a) return { kl = a } end, { monitor = "val_k" }) end, "'val_kl'")
  end)

  it("weighs each sample's loss by its class", function()
    local _, x, y = problem()
    local ones = y:sum():item()
    for weight, given in pairs { [{ 1, 3 }] = { 1, 3 }, [{ 12 / (24 - ones), 12 / ones }] = "balanced" } do
      local plain, net = problem(), problem()
      local factors = weight[1] + (weight[2] - weight[1]) * y
      local expected = fit(plain, { { x, y } }, { loss = function(preds) return cross_entropy(preds, y) * factors end })
      assert.close(expected[1].loss, fit(net, loader(x, y, 24, true), { class_weight = given })[1].loss)
      assert_close_weights(weights(plain), net)
    end
    local options = { loss = mx.loss.SigmoidBCELoss(), class_weight = { 1, 3 } }
    local loss = fit(nn.Dense(1):initialize "zeros", { { x, y } }, options)[1].loss
    assert.close(math.log(2) * (24 + 2 * ones) / 24, loss)
    assert.fails_with(function() fit(problem(), { { x, y } }, { class_weight = { 1, 2, 3 } }) end,
      "3 weights, for 2 classes")
    options.loss = mx.loss.L2Loss()
    assert.fails_with(function() fit(problem(), { { x, y } }, options) end, "class_weight", "L2Loss")
  end)

  it("validates and ends with the average of the weights, which does not change their course", function()
    for _, decay in ipairs { 0.5, 1 } do
      local plain, x, y = problem()
      local sum, total = 0, 0
      fit(plain, loader(x, y, 8), {
        epochs = 2,
        learning_rate = 0.1,
        on_step = function()
          sum, total = sum * decay + plain[1].weight:data(), total * decay + 1
        end,
      })
      local net = problem()
      local history = fit(net, loader(x, y, 8),
        { epochs = 2, learning_rate = 0.1, average = decay, validation = { { x, y } } })
      assert.close(sum / total, net[1].weight:data())
      assert.close(cross_entropy(net(x), y):mean():item(), history[2].val_loss)
    end
  end)

  for name, dtype in pairs { [""] = "float32", [", in 16 bits"] = "bfloat16" } do
    it("resumes an average, terms and tallies from every step with the same bits" .. name, function()
      local scratch <close> = shell.scratch()
      local function run(max_steps, path)
        local net, x, y = problem(nn.BatchNorm())
        x = x:astype(dtype)
        local history = fit(net:cast(dtype), loader(x, y, 10, true), {
          objective = function(inputs, labels)
            local outputs = net(inputs)
            return { error = cross_entropy(outputs, labels), size = outputs:square() }, outputs, labels
          end,
          optimizer_params = { multi_precision = true },
          epochs = 2,
          average = 0.9,
          max_steps = max_steps,
          checkpoint = path,
          metrics = { "auc", "precision", "confusion" },
          validation = loader(x, y, 24),
          keep_best = dtype == "float32",
        })
        for _, row in ipairs(history) do
          assert.equal(24, row.val_confusion:sum():item())
          row.seconds, row.confusion, row.val_confusion = nil, row.confusion:totable(), row.val_confusion:totable()
        end
        return { weights(net), history }
      end
      for step = 1, 5 do run(step, scratch "run") end
      local expected = run()
      assert.same(expected, run(nil, scratch "run"))
      assert.same(expected, run(nil, scratch "run"))
    end)
  end

  it("has every option in the prompt's help and in the manual", function()
    local _, message = pcall(mx.fit, nn.Identity(), {}, { ["?"] = true })
    local help = shell.run({ shell.mxlua, "-i" }, "?mx.fit\n").out
    local manual, count = shell.read "docs/training.md", 0
    for option in message:match "expected one of net, data, (.*)":gmatch "[%w_]+" do
      assert.matches("\n  " .. option .. " +%(", help)
      assert.matches("`" .. option .. "[`(]", manual)
      count = count + 1
    end
    assert.equal(count, select(2, help:match "\nOptions(\n.-\n)\n":gsub("\n  %l", "")))
  end)
end)
