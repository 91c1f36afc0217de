-- What a job's end records for its batch, its parents and its dependents. batch_completion.lua and dependencies.lua
-- act on these records.

-- Queues the dependents of the job or batch `id` for resolve_dependents. `kind` is "job" or "batch". `failure` is nil
-- if it succeeded, or else completes the reason for cancelling them.
local function record_parent_end(id, kind, failure)
  if call('SREM', keys.awaited_parents, id) == 1 then
    local reason = failure and 'It waited for ' .. kind .. ' ' .. id .. ', which ' .. failure .. '.' or ''
    call('HSET', keys.ended_parents, id, reason)
    notifications[JOB_SCHEDULED_EVENT] = true
  end
end

local function list_parent_ids(id) return split_words(call('HGET', keys.job_parents, id) or '') end

-- Removes the job `id` from the dependents of its parents, which may then be pruned.
local function unlink_parents(id)
  for _, parent_id in ipairs(list_parent_ids(id)) do
    if call('HINCRBY', keys.parent_reference_counts, parent_id, -1) <= 0 then
      call('HDEL', keys.parent_reference_counts, parent_id)
    end
    local dependents = keys.dependents .. parent_id
    if call('SREM', dependents, id) == 1 and call('EXISTS', dependents) == 0 then
      call('SREM', keys.awaited_parents, parent_id)
    end
  end
  call('HDEL', keys.job_parents, id)
  call('HDEL', keys.unmet_parent_counts, id)
end

-- Adds `change` to the batch's `counter` ("total" or a finished state) when the operation ends.
local function add_batch_delta(batch_id, counter, change)
  if batch_id == '' then return end
  local deltas = batch_deltas[batch_id] or {}
  deltas[counter] = (deltas[counter] or 0) + change
  batch_deltas[batch_id] = deltas
end

-- Returns "open", "succeeded" or "failed", or false if the batch does not exist.
local function get_batch_state(batch_id)
  local total, succeeded, finished_at =
    unpack(call('HMGET', keys.batch .. batch_id, 'total', 'succeeded', 'finished_at'))
  if not finished_at then return total and 'open' end
  return tonumber(succeeded or 0) < tonumber(total) and 'failed' or 'succeeded'
end
