-- Changes a job's state, together with everything that depends on it.

-- The states that an outbox entry records as one status, EntryStatus.ACTIVE.
local IS_ACTIVE = {scheduled = true, ready = true, running = true}

-- Counts `job` as `state` in its batch, and releases its parents, its unique key and its ordered group.
local function release_job_resources(job, state)
  add_batch_delta(job.batch, state, 1)
  if job.has_parents then unlink_parents(job.id) end
  if job.key ~= '' then
    delete_field_if_equal(keys.unique_key_owners, job.key, job.id)
    for _, duplicate_id in ipairs(call('SMEMBERS', keys.duplicate_ids .. job.id)) do
      mark_entry_changed(duplicate_id)
    end
  end
  if job.debounce then delete_field_if_equal(keys.debounce_predecessors, job.key, job.id) end
  if job.group ~= '' then delete_field_if_equal(keys.ordered_group_heads, job.group, job.id) end
end

-- Call it when `job` finishes, or is deleted unfinished. `failure` is as for record_parent_end.
local function record_job_end(job, state, failure)
  record_parent_end(job.id, 'job', failure)
  release_job_resources(job, state)
end

-- A debounced job releases its unique key when it starts, so that the next enqueue creates its successor.
local function record_debounced_start(job)
  delete_field_if_equal(keys.unique_key_owners, job.key, job.id)
  call('HSET', keys.debounce_predecessors, job.key, job.id)
end

-- Saves and indexes `job` in `state`, which is neither running nor succeeded. The job must be in no index.
local function enter_state(job, state)
  if not (IS_ACTIVE[job.state] and IS_ACTIVE[state]) then mark_entry_changed(job.id) end
  job.state = state
  job.finished_at = (state == 'failed' or state == 'cancelled') and now or nil
  save_job(job)
  add_to_index(job)
  if job.finished_at then record_job_end(job, state, 'did not succeed') end
  -- An ordered group may have been waiting for this job.
  unblock_group(job.group)
end

-- Cancels `job`, or requests its cancellation if it is running. Returns false if it has finished.
local function cancel_job(job)
  if job.state == 'running' then
    job.state, job.cancel_requested = 'ready', true -- A running job is stored as ready.
    save_job(job)
    mark_entry_changed(job.id)
  elseif job.state == 'ready' or job.state == 'scheduled' or job.state == 'waiting' then
    remove_from_index(job)
    enter_state(job, 'cancelled')
  else
    return false
  end
  return true
end

-- Deletes the data, streams and aliases of the jobs `ids`. The caller removes them from their indexes.
local function delete_job_data(ids)
  if #ids == 0 then return end
  mark_entries_changed(ids)
  for _, hash in ipairs{keys.job_bodies, keys.job_states, keys.job_successes} do call('HDEL', hash, unpack(ids)) end
  call('ZREM', keys.job_ids, unpack(ids))
  local stream_keys = {}
  for index, id in ipairs(ids) do
    stream_keys[2 * index - 1], stream_keys[2 * index] = keys.stream_header .. id, keys.stream_segments .. id
  end
  call('UNLINK', unpack(stream_keys))
  if call('EXISTS', keys.id_aliases) == 0 then return end
  for _, id in ipairs(ids) do
    local duplicate_ids = keys.duplicate_ids .. id
    for _, duplicate_id in ipairs(call('SMEMBERS', duplicate_ids)) do call('HDEL', keys.id_aliases, duplicate_id) end
    call('DEL', duplicate_ids)
  end
end
