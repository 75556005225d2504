require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local sparse = require "spec.support.sparse"

local nd = mx.nd
local csr_matrix, row_sparse_array = nd.sparse.csr_matrix, nd.sparse.row_sparse_array
local MATRIX = { { 0, 1, 0 }, { 0, 0, 0 }, { 2, 0, 3 } }

describe("a csr matrix", function()
  it("is made in each of MXNet's ways", function()
    local parts = { { 1, 2, 3 }, { 1, 0, 2 }, { 0, 1, 1, 3 } }
    for _, x in ipairs {
      csr_matrix(parts, { 3, 3 }),
      csr_matrix(parts, { shape = { 3, 3 } }),
      csr_matrix(parts),
      csr_matrix { parts[1], parts[2], parts[3], shape = { 3, 3 } },
      csr_matrix { nd.array(parts[1]), nd.array(parts[2]), nd.array(parts[3], { dtype = "int32" }) },
      csr_matrix { { 3, 1, 1.5, 0.5 }, { { 2, 0, 2, 2 }, { 2, 1, 0, 0 } } },
      csr_matrix(MATRIX),
      csr_matrix(nd.array(MATRIX)),
      csr_matrix(nd.array(MATRIX):tostype "row_sparse"),
      nd.sparse.array(csr_matrix(MATRIX)),
      nd.array(csr_matrix(MATRIX)),
    } do
      assert.same({ "csr", "float32", "int64", MATRIX }, { x.stype, x.dtype, x.indices.dtype, x:totable() })
      assert.same(parts, { x.data:totable(), x.indices:totable(), x.indptr:totable() })
    end
    assert.equal("int8", csr_matrix(parts, { 3, 3 }, { dtype = "int8" }).dtype)
  end)

  it("can store nothing", function()
    for _, x in ipairs {
      csr_matrix { 2, 3 },
      csr_matrix({ {}, {}, { 0, 0, 0 } }, { 2, 3 }),
      csr_matrix({ {}, { {}, {} } }, { 2, 3 }),
      nd.sparse.zeros("csr", { 2, 3 }),
      nd.zeros({ 2, 3 }, { stype = "csr" }),
    } do
      assert.same({ 0, { 0, 0, 0 }, { { 0, 0, 0 }, { 0, 0, 0 } } }, { x.data.size, x.indptr:totable(), x:totable() })
    end
  end)

  it("takes the columns of a row in any order", function()
    local x = csr_matrix({ { 1, 2, 3 }, { 2, 0, 1 }, { 0, 2, 3 } }, { 2, 3 })
    assert.same({ { 0, 2, 1 }, { { 2, 0, 1 }, { 0, 3, 0 } } }, { x.indices:totable(), x:totable() })
  end)

  it("is refused if its parts disagree", function()
    for message, parts in pairs {
      ["column index 3 is out of range: expected 0 to 2 (in row 1"] = { { 1, 2 }, { 0, 3 }, { 0, 1, 2 } },
      ["column index -1 is out of range"] = { { 1 }, { -1 }, { 0, 1, 1 } },
      ["ascending order with no repeats, got 1 after 1"] = { { 1, 2 }, { 1, 1 }, { 0, 2, 2 } },
      ["indptr to run from 0 to the number of values, 2, got 0 to 1"] = { { 1, 2 }, { 0, 1 }, { 0, 1, 1 } },
      ["indptr never to fall, got 2 after 9"] = { { 1, 2 }, { 0, 1 }, { 0, 9, 2 } },
      ["indptr of shape (3), got (2)"] = { { 1 }, { 0 }, { 0, 1 } },
      ["data of shape (1), got (2)"] = { { 1, 2 }, { 0 }, { 0, 1, 1 } },
      ["whole numbers in indices, got 0.5"] = { { 1 }, { 0.5 }, { 0, 1, 1 } },
      ["among the rows, index 2 is out of range"] = { { 1 }, { { 2 }, { 0 } } },
      ["data, rows and columns of one length"] = { { 1, 2 }, { { 0 }, { 0 } } },
    } do
      assert.fails_with(function() csr_matrix(parts, { 2, 3 }) end, "csr_matrix", message)
    end
    assert.fails_with(function() nd.ones { 3 }:tostype "csr" end, "2 dimensions", "(3)")
    assert.fails_with(function() nd.ones { 3 }:tostype "coo" end, "coo")
    assert.fails_with(function() csr_matrix { { 1, 2 }, { 0, 1 }, { 0, 2 } } end, "could be", "give the shape")
    assert.fails_with(function() nd.sparse.zeros("csr", { 2, 2 }, { ctx = mx.gpu(0) }) end, "live on the CPU")
  end)

  it("may be far too large to be dense", function()
    local x = csr_matrix({ { 5, 7 }, { 3, 1 << 49 }, { 0, 1, 2 } }, { 2, 1 << 50 })
    sparse.natively(function()
      assert.same({ 7, 0, 24 }, { x:item(2, (1 << 49) + 1), x:item(2, 1), (x + x):sum():item() })
      assert.same({ 3, 1 << 49 }, nd.dot(x, nd.ones { 2, 4 }, { transpose_a = true }).indices:totable())
    end)
    assert.matches("csr with 2 elements stored", tostring(x))
    assert.fails_with(function() return x:exp() end, "out of memory")
  end)
end)

describe("a row_sparse array", function()
  it("is made in each of MXNet's ways", function()
    local parts = { { MATRIX[1], MATRIX[3] }, { 0, 2 } }
    for _, x in ipairs {
      row_sparse_array(parts, { 3, 3 }),
      row_sparse_array(parts),
      row_sparse_array { nd.array(parts[1]), nd.array(parts[2]) },
      row_sparse_array(MATRIX),
      row_sparse_array(csr_matrix(MATRIX)),
    } do
      assert.same({ "row_sparse", MATRIX, parts }, { x.stype, x:totable(), { x.data:totable(), x.indices:totable() } })
    end
    assert.same({ 0, 5, 6 }, row_sparse_array({ { 5, 6 }, { 1, 2 } }, { 3 }):totable())
    assert.same({ 0, 2, 3 }, { table.unpack(row_sparse_array { 4, 2, 3 }.data.shape) })
    assert.equal(0, row_sparse_array({ {}, {} }, { 4, 2 }).indices.size)
  end)

  it("takes the columns of a row in any order", function()
    local x = csr_matrix({ { 1, 2, 3 }, { 2, 0, 1 }, { 0, 2, 3 } }, { 2, 3 })
    assert.same({ { 0, 2, 1 }, { { 2, 0, 1 }, { 0, 3, 0 } } }, { x.indices:totable(), x:totable() })
  end)

  it("is refused if its parts disagree", function()
    assert.fails_with(function() row_sparse_array({ { { 1 }, { 2 } }, { 1, 0 } }, { 3, 1 }) end, "got 0 after 1")
    assert.fails_with(function() row_sparse_array({ { { 1 } }, { 3 } }, { 3, 1 }) end, "row index 3 is out of range")
    assert.fails_with(function() row_sparse_array({ { { 1 } }, { 0 } }, { 3, 2 }) end, "shape (1, 2), got (1, 1)")
    assert.fails_with(function() return row_sparse_array(MATRIX).indptr end, "no field or method 'indptr'")
  end)

  it("retains rows", function()
    local kept = row_sparse_array(MATRIX):retain(nd.array { 2, 1, 2 })
    assert.same({ { 1, 2 }, { MATRIX[2], MATRIX[3] } }, { kept.indices:totable(), kept.data:totable() })
  end)
end)

describe("a sparse array", function()
  it("keeps its values through every conversion, in every dtype", function()
    mx.random.seed(1)
    for _, dtype in ipairs { "float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool" } do
      for _, shape in ipairs { { 9, 7 }, { 1, 1 }, { 0, 3 }, { 3, 0 } } do
        local dense = sparse.holed(shape, dtype)
        local x = dense
        for _, stype in ipairs { "csr", "row_sparse", "row_sparse", "csr", "default", "row_sparse", "default" } do
          x = sparse.check(x:tostype(stype))
          assert.same({ stype, dtype, dense:totable() }, { x.stype, x.dtype, x:totable() })
        end
      end
    end
  end)

  it("drops negative zeros, and keeps NaN", function()
    assert.same({ 1 }, nd.array { { -0.0, 0 / 0, 0 } }:tostype "csr".indices:totable())
  end)

  it("shares nothing with its copies or its parts", function()
    local x = row_sparse_array(MATRIX)
    local copy, moved = x:copy(), x:copyto(mx.cpu(1))
    local data = x.data
    nd.elemwise_add(x, x, { out = x, req = "add" })
    assert.close(nd.array(MATRIX) * 3, x)
    assert.close(copy.data, data)
    assert.same({ "row_sparse", MATRIX, "row_sparse", MATRIX },
      { copy.stype, copy:totable(), moved.stype, moved:totable() })
  end)

  it("is indexed like a dense one", function()
    mx.random.seed(1)
    local dense = sparse.holed { 7, 5 }
    for _, stype in ipairs(sparse.STYPES) do
      local x = dense:tostype(stype)
      for _, key in ipairs { { { 2, 5 } }, { { 1, 7, 3 } }, { { 3, 2 } }, {} } do
        local rows = sparse.natively(function() return sparse.check(x[key]) end)
        assert.equal(stype, rows.stype)
        assert.close(dense[key], rows)
      end
      for _, key in ipairs { { 3, 2 }, { {}, 4 }, { { 2, 6 }, { 2, 5, 2 } }, { -1, { 1, 3 } } } do
        assert.close(dense[key], sparse.natively(function() return x[key] end))
      end
      assert.close(stype == "csr" and dense[{ { 3 } }] or dense[3], x[3])
    end
  end)

  it("is assigned to, and from", function()
    for _, stype in ipairs(sparse.STYPES) do
      local x, dense = nd.sparse.zeros(stype, { 3, 3 }), nd.ones { 2, 3, 3 }
      sparse.natively(function() x[{}] = nd.array(MATRIX) end)
      x[{ 2, 2 }], dense[2] = 5, x
      assert.same({ stype, { MATRIX[1], { 0, 5, 0 }, MATRIX[3] } }, { x.stype, x:totable() })
      assert.close(MATRIX, dense[2])
      sparse.natively(function() x[{}] = 0 end)
      assert.equal(0, x.data.size)
    end
  end)

  it("prints its values and what it stores", function()
    assert.equal("[[0 1 0]\n [0 0 0]\n [2 0 3]]\n<NDArray (3, 3) float32 cpu(0), row_sparse with 2 rows stored>",
      tostring(row_sparse_array(MATRIX)))
  end)

  it("is refused where its bytes would be read", function()
    local x = csr_matrix(MATRIX)
    assert.fails_with(function() require "mx.core".view(x, 0, { 9 }) end, "expected a dense array, got a csr one")
    assert.fails_with(function() require "mx.core".to_channels_last(x) end, "expected a dense array, got a csr one")
  end)
end)

describe("a fallback", function()
  it("is announced once for each operator", function()
    local script =
    "local x = mx.nd.eye(2):tostype 'csr' for _ = 1, 3 do x:exp() x:sin() end print(mx.nd.sparse.fallbacks().exp)"
    local err = "mx: exp has no sparse kernel for (csr) -> default, so it falls back to dense copies\n"
    assert.same({ status = 0, out = "3\n", err = err }, shell.run { shell.mxlua, "-e", script })
  end)

  it("converts outputs back, and honours their requests", function()
    for _, stype in ipairs(sparse.STYPES) do
      local dense = nd.array(MATRIX)
      local out = dense:tostype(stype)
      nd.transpose(out, { out = out, req = "add" })
      assert.close(dense + dense.T, sparse.check(out))
      nd.transpose(dense, { out = out, req = "null" })
      assert.close(dense + dense.T, out)
      nd.transpose(dense, { out = out })
      assert.same({ stype, dense.T:totable() }, { out.stype, out:totable() })
    end
  end)

  it("converts mutated inputs back", function()
    local momentum, settings = nd.sparse.zeros("csr", { 3, 3 }), { lr = 1, momentum = 0.5 }
    nd.nag_mom_update(nd.ones { 3, 3 }, nd.array(MATRIX), momentum, settings)
    assert.same({ "csr", { -1, -2, -3 } }, { momentum.stype, momentum.data:totable() })
  end)
end)
