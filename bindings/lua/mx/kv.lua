-- mx.kv: sums arrays over the contexts of one process, and over the processes of an MPI job.
local stores = require "mx.kv.store"

local kv = {}

---"mpi" waits for the other ranks of `mpirun`; without that launcher, the process is a job of one.
---@param name? "local"|"device"|"mpi" "device" is MXNet's other name for "local", the default.
---@return mx.KVStore
function kv.create(name) return stores.create(name) end

return kv
