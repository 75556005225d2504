local dir = require "pl.dir"
local path = require "pl.path"
local shell = require "spec.support.shell"
local targets = require "spec.fuzz.targets"

describe("fuzzing", function()
  for _, file in ipairs(dir.getfiles "spec/fuzz/findings") do
    local name = path.basename(file)
    it("no longer finds " .. name, function()
      local scratch <close> = shell.scratch()
      targets[name:match "^%l+"](shell.read(file), scratch.path)
    end)
  end

  it("finds no fault in a checkpoint with text in place of any one number or table", function()
    local scratch <close> = shell.scratch()
    shell.run { shell.mxlua, "spec/fuzz/seeds.lua", "checkpoint", scratch.path }
    local manifest, arrays = shell.read(scratch "seed-2"):match "^([^\0]*)(.*)"
    for _, pattern in ipairs { "^[-%d][^,}]*()", "^%b{}()" } do
      for start in manifest:gmatch '": *()' do
        local stop = manifest:match(pattern, start)
        local damaged = stop and manifest:sub(1, start - 1) .. '"x"' .. manifest:sub(stop)
        if damaged then targets.checkpoint(damaged .. arrays, scratch.path) end
      end
    end
  end)

  for name, target in pairs(targets) do
    it(("has seeds that the target %s runs"):format(name), function()
      local seeds <close> = shell.scratch()
      local scratch <close> = shell.scratch()
      assert.are.equal("", shell.run { shell.mxlua, "spec/fuzz/seeds.lua", name, seeds.path }.err)
      target(shell.read(seeds "seed-1"), scratch.path)
    end)
  end
end)
