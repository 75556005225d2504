-- Which shapes of labels and weights go with which predictions.
local shapes = {}

-- The sizes of the leading parts of a shape: {2, 3, 4} gives 1, 2, 6 and 24.
local function partial_sizes(shape)
  local sizes, size = { true }, 1
  for _, length in ipairs(shape) do
    size = size * length
    sizes[size] = true
  end
  return sizes, size
end

local function is_subset(some, all)
  for member in pairs(some) do
    if not all[member] then return false end
  end
  return true
end

---Whether the elements of two arrays belong together in order: one shape is the other with axes of length 1 left out,
---or with neighbouring axes merged. So (6) and (2, 3, 1) pair up with (2, 3), and its transpose does not.
---@param a integer[]
---@param b integer[]
---@return boolean
function shapes.pair_up(a, b)
  local of_a, size_of_a = partial_sizes(a)
  local of_b, size_of_b = partial_sizes(b)
  return size_of_a == size_of_b and (size_of_a == 0 or is_subset(of_a, of_b) or is_subset(of_b, of_a))
end

---@param shape integer[]
---@param target integer[]
---@return boolean
function shapes.broadcasts_to(shape, target)
  for back = 0, #shape - 1 do
    local length = shape[#shape - back]
    if length ~= 1 and length ~= target[#target - back] then return false end
  end
  return true
end

return shapes
