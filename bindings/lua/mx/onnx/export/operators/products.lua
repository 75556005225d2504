-- Converters for NumPy's products, and the Fourier transform.
local converters = {} ---@type table<string, mx.onnx.Converter>

local function einsum(g, equation, ...)
  local operands = { ... }
  for i, x in ipairs(operands) do operands[i] = g:number(x) end
  operands[#operands + 1] = { equation = equation }
  return g:Einsum(table.unpack(operands))
end

function converters._npi_matmul(g, _, x, y) return g:MatMul(g:number(x), g:number(y)) end

---In ONNX every ellipsis stands for equally many axes.
function converters._npi_einsum(g, a, ...)
  local equation, operands, terms, most = a.subscripts:gsub(" ", ""), { ... }, {}, 0
  for term in (equation:match "[^-]*" .. ","):gmatch "(.-)," do
    local letters = #term:gsub("%.", "")
    terms[#terms + 1] = { dots_at = term:find "%.", hidden = #operands[#terms + 1].shape - letters }
    most = math.max(most, terms[#terms].hidden)
  end
  for i, term in ipairs(terms) do
    for _ = term.hidden + 1, term.dots_at and most or 0 do
      operands[i] = g:Unsqueeze(operands[i], { term.dots_at - 1 })
    end
  end
  return einsum(g, equation, table.unpack(operands))
end

local function tensordot(g, x, y, x_axes, y_axes)
  local terms, kept, count = {}, {}, #x_axes
  local function letter(number) return string.char(("a"):byte() + number - 1) end
  for side, operand in ipairs { x, y } do
    local term = {}
    for i, axis in ipairs(side == 1 and x_axes or y_axes) do term[g:axis(operand, axis) + 1] = letter(i) end
    for axis = 1, #operand.shape do
      if not term[axis] then
        count = count + 1
        term[axis], kept[#kept + 1] = letter(count), letter(count)
      end
    end
    terms[side] = table.concat(term)
  end
  return einsum(g, ("%s,%s->%s"):format(terms[1], terms[2], table.concat(kept)), x, y)
end

function converters._npi_tensordot(g, a, x, y) return tensordot(g, x, y, a.a_axes_summed, a.b_axes_summed) end

function converters._npi_tensordot_int_axes(g, a, x, y)
  local last, first = {}, {}
  for i = 1, a.axes do last[i], first[i] = i - 1 - a.axes, i - 1 end
  return tensordot(g, x, y, last, first)
end

function converters._np_dot(g, _, x, y)
  if #x.shape == 0 or #y.shape == 0 then return g:number(x) * g:number(y) end
  return #y.shape <= 2 and converters._npi_matmul(g, _, x, y) or tensordot(g, x, y, { -1 }, { -2 })
end

---A half is padded to the whole length, or cut from it. ONNX's inverse divides by n.
function converters._contrib_dft(g, a, x)
  local to_half, from_half = a.form == "to_half", a.form == "from_half"
  local rank, half = #x.shape - (to_half and 0 or 1), a.n // 2 + 1
  local axis, signal = a.axis % rank, g:real(x)
  local function weighted(values)
    if not a.doubled then return values end
    local weights = {}
    for k = 0, half - 1 do weights[k + 1] = (k == 0 or 2 * k == a.n) and 1 or 2 end
    return values * g:column(g:literal(weights, values.dtype), rank - axis)
  end
  signal = to_half and g:column(signal, 1) or from_half and weighted(signal) or signal
  local attributes = { axis = axis + 1, inverse = a.inverse } -- ONNX's first axis is a batch.
  local result = g:Squeeze(g:DFT(g:Unsqueeze(signal, { 0 }), g:length(a.n), attributes), { 0 })
  if to_half then result = weighted(g:Slice(result, { 0 }, { half }, { axis })) end
  if from_half then result = g:Gather(result, g:literal(0, "int64"), { axis = rank }) end
  return result * (a.inverse and a.n * a.scale or a.scale)
end

return converters
