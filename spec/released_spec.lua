-- Each folder of fixtures/released holds files that a release stored, and a program for that release which reads them
-- back and checks its results. Neither is ever edited.
local dir = require "pl.dir"
local path = require "pl.path"
local shell = require "spec.support.shell"

local releases = dir.getdirectories "spec/fixtures/released"
assert(#releases > 0, "expected a folder for each release")

describe("the stored files and the program of release", function()
  for _, folder in ipairs(releases) do
    it(path.basename(folder), function()
      local scratch <close> = shell.scratch()
      for _, file in ipairs(dir.getfiles(folder)) do shell.write(scratch(path.basename(file)), shell.read(file)) end
      local result = shell.run(("cd %s && %s program.lua"):format(shell.quote(scratch.path), shell.quote(shell.mxlua)))
      assert(result.status == 0, result.err)
      assert.matches("give the same results", result.out)
    end)
  end
end)
