-- LeNet (LeCun et al., 1998) as MXNet's and Caffe's examples have it, for 28 x 28 images.
local nn = mx.nn

---@param classes integer
---@return nn.Block
return function(classes)
  return nn.Sequential {
    nn.Conv2D(20, 5, { activation = "tanh" }),
    nn.MaxPool2D(2),
    nn.Conv2D(50, 5, { activation = "tanh" }),
    nn.MaxPool2D(2),
    nn.Dense(500, { activation = "tanh" }),
    nn.Dense(classes),
  }
end
