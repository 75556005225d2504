local mx = require "mx"

local nd, nn, np = mx.nd, mx.nn, mx.np

describe("a foreign or misspelt name", function()
  local x = nd.array { { 1, 2 }, { 3, 5 } }

  it("works where it can mean only one thing", function()
    assert.close(math.sqrt(8.75 / 4), x:std())
    assert.close({ 0.5, 2 }, x:var { dim = 1, correction = 1 })
    assert.close(6, nd.einsum("ii", x))
    assert.close({ { 7, 12 }, { 18, 31 } }, x:matmul(x))
    assert.close({ { 3 }, { 8 } }, np.sum(x, { dim = -1, keepdim = true }))
    assert.equal(np.fft, nd.fft)
  end)

  for code, advice in pairs {
    ["mx.np.float"] = "the float dtypes are",
    ["nn.Linear(2, 3)"] = "'Dense'",
    ["nn.Conv2d(2, 3)"] = "'Conv2D'",
    ["nn.Sequental()"] = "'Sequential'",
    ["nn.BatchNorm2d(3)"] = "'BatchNorm'",
    ["nn.ConvTranspose2d(3)"] = "'Conv2DTranspose'",
    ["nn.Module:extend 'Net'"] = "'Block'",
    ["nn.ReLU()"] = 'nn.Activation "relu"',
    ["nn.CrossEntropyLoss()"] = "'loss.SoftmaxCrossEntropyLoss'",
    ["nn.Dense { out_features = 3 }"] = "'units'",
    ["nn.Dense(3, { bias = false })"] = "'use_bias'",
    ["nn.Dense(3):parameters()"] = "'collect_params'",
    ["mx.loss.MSELoss()"] = "'L2Loss'",
    ["mx.optim.Adam()"] = "'optimizer'",
    ["mx.optimizer.Adam { lr = 1 }"] = "'learning_rate'",
    ["mx.optimizer.SGD { weight_decay = 1 }"] = "'wd'",
    ["mx.lr_scheduler.StepLR()"] = "'FactorScheduler'",
    ["mx.data.TensorDataset(x)"] = "'ArrayDataset'",
    ["mx.no_grad()"] = "'autograd.pause'",
    ["mx.einsum('ii', x)"] = "'np.einsum'",
    ["mx.Trainner()"] = "'Trainer'",
    ["mx.sym.einsum()"] = "'np.einsum'",
    ["x:view { 4 }"] = "'reshape'",
    ["x:unsqueeze(0)"] = "'expand_dims'",
    ["x:permute { 1, 0 }"] = "'transpose'",
    ["x:dim()"] = "'ndim'",
    ["x:float()"] = "'astype'",
    ["x:gather(0, x)"] = "'np.take_along_axis'",
    ["x:masked_fill(x, 0)"] = "np.where",
    ["x:medain()"] = "'median'",
    ["x:sum { dim = 0 }"] = "'axis'",
    ["nd.concat(x, x, { axis = 0 })"] = "'dim'",
    ["nd.cat { x, x }"] = "'concatenate'",
    ["nd.einsun('ii', x)"] = "'np.einsum'",
    ["nd.where(x, x, x[1])"] = "np.where broadcasts",
    ["np.softmax(x)"] = "'nd.softmax'",
    ["np.medain(x)"] = "'median'",
    ["np.svd(x)"] = "'np.linalg.svd'",
    ["np.zeros(2, np.int16)"] = "int8, uint8, int32 and int64",
    ["np.std(x, { unbiased = true })"] = "'ddof'",
  } do
    it("is explained in " .. code, function()
      local globals = { mx = mx, nd = nd, nn = nn, np = np, x = x }
      assert.fails_with(assert(load("return " .. code, "=code", "t", globals)), advice)
    end)
  end

  it("is nil in a module if nothing like it exists, so that programs can test for a member", function()
    assert.same({}, { nn.Kangaroo, mx.kangaroo, mx.context, mx.shape, nn[1], mx.loss.__name })
  end)
end)
