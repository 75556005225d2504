-- From the kernel texts that the emulator has run to the programs that NVRTC should compile.
local dir = require("pl.dir")
local shell = require("spec.support.shell")

local MAP, UPDATE = "ops/gpu/map.cu", "ops/optimizer/update.cu"
local MAPS_TO_A_PROGRAM = 40

local texts = {}

--- Every file of kernels that the build embeds, with the names of its kernels.
function texts.files()
  local files = {}
  for file in shell.run("ls ndarray/gpu/*.cu ops/*/*.cu").out:gmatch("%S+") do
    for name in shell.read(file):gmatch("\nMX_KERNEL[^\n]- ([%w_]+)%(const ") do
      files[file] = files[file] or {}
      table.insert(files[file], name)
    end
  end
  return files
end

--- The names of the rows of a table such as unary.def.
function texts.rows(file, macro)
  local names = {}
  for name in shell.read(file):gmatch("\n" .. macro .. "%(([%w_]+),") do names[#names + 1] = name end
  return names
end

-- Starting the compiler costs more than a map does, so they share programs.
local function join_maps(maps, first, last)
  local parts = {}
  for i = first, math.min(last, #maps) do
    parts[#parts + 1] = ("namespace text_%d {\n#define map map_%d\n%s\n}\n"):format(i, i, maps[i])
    for macro in ("map K0 K1 K2 K3 INPUTS OUTPUTS BODY"):gmatch("%S+") do parts[#parts + 1] = "#undef " .. macro end
  end
  return table.concat(parts, "\n")
end

--- A list of { file, text }: each body of a map; each formula and update rule, whether it ran or not; and of any other
--- file, a text for each dtype and value of its constants.
function texts.programs(folder)
  local programs, maps, seen, update = {}, {}, {}, nil
  local function add(file, text) programs[#programs + 1] = { file = file, text = text } end
  local function is_new(...)
    local key = table.concat({ ... }, " ")
    local was_seen = seen[key]
    seen[key] = true
    return not was_seen
  end

  local paths = dir.getfiles(folder, "*.cu")
  table.sort(paths)
  for _, path in ipairs(paths) do
    local text = shell.read(path)
    local file, dtype = text:match("#define K3 .-\n// (%S+%.cu)\n"), text:match("typedef (%S+) T;")
    if file == MAP then
      if is_new(dtype, text:match("#define K0 %d+"), text:match("#define BODY [^\n]*")) then maps[#maps + 1] = text end
    elseif file == UPDATE and dtype == "float" then
      update = text
    elseif is_new(file, dtype, text:match("#define K0 .-#define K3 %d+")) then
      add(file, text)
    end
  end

  for first = 1, #maps, MAPS_TO_A_PROGRAM do add(MAP, join_maps(maps, first, first + MAPS_TO_A_PROGRAM - 1)) end
  add(MAP, maps[1] .. shell.read("spec/ndarray/gpu/emulator/every_formula.cu"):gsub('#include "(.-)"', shell.read))
  for _, rule in ipairs(texts.rows("ops/optimizer/rules.def", "RULE")) do
    add(UPDATE, (update:gsub("#define CHOSEN %S+", "#define CHOSEN rule_" .. rule)))
  end
  return programs
end

return texts
