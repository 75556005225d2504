-- Byte-pair merging. Candidates wait in a heap, so that a very long word takes n log n steps.

---@param heap integer[]
---@param item integer
local function push(heap, item)
  local at = #heap + 1
  while at > 1 and heap[at // 2] > item do heap[at], at = heap[at // 2], at // 2 end
  heap[at] = item
end

---@param heap integer[]
---@return integer least
local function pop(heap)
  local least, item = heap[1], table.remove(heap)
  local count, at, child = #heap, 1, 2
  while child <= count do
    if child < count and heap[child + 1] < heap[child] then child = child + 1 end
    if heap[child] >= item then break end
    heap[at], at, child = heap[child], child, 2 * child
  end
  if count > 0 then heap[at] = item end
  return least
end

---Joins neighbours until none can be joined: the lowest rank first, and of equals the leftmost.
---@param ids (integer|false)[] Used up.
---@param ranks table<integer, integer> By `left << 32 | right`.
---@param results integer[] The id that each rank gives.
---@return integer[] ids
return function(ids, ranks, results)
  local heap, before, after = {}, {}, {}
  local function rank_at(place)
    local left, right = ids[place], ids[after[place]]
    return left and right and ranks[left << 32 | right]
  end
  local function offer(place)
    local rank = rank_at(place)
    if rank then push(heap, rank << 32 | place) end
  end
  for place = 1, #ids do before[place], after[place] = place - 1, place + 1 end
  for place = 1, #ids do offer(place) end

  while heap[1] do
    local candidate = pop(heap)
    local rank, place = candidate >> 32, candidate & 0xFFFFFFFF
    if rank_at(place) == rank then -- Otherwise one of the two has since been joined to another.
      local right = after[place]
      ids[place], ids[right] = results[rank], false
      after[place], before[after[right]] = after[right], place
      offer(before[place])
      offer(place)
    end
  end

  local merged = {}
  for place = 1, #ids do merged[#merged + 1] = ids[place] or nil end
  return merged
end
