-- Deletes old data, for maintenance.py.

local PRUNE_POSTPONEMENT_MICROS = 10000000 -- For a job that is still needed.

-- Returns the id of the job's batch, or nil.
local function get_batch_id(id)
  local encoded_state = call('HGET', keys.job_states, id)
  if not encoded_state or string.sub(encoded_state, DECODE_LEVEL_OFFSET) == DECODE_NEVER then return nil end
  local batch_id = decode_state(id, encoded_state).batch
  return batch_id ~= '' and batch_id or nil
end

-- Deletes the first `excess_count` jobs of the index of finished jobs `index_key`, though at most BATCH_SIZE. A job
-- that an open batch or a dependent needs is postponed instead. Returns the numbers of deleted and of examined jobs.
local function prune_index(index_key, excess_count)
  local examined_count = math.min(excess_count, BATCH_SIZE)
  if examined_count <= 0 then return {0, 0} end
  local deleted_ids, is_open_by_batch = {}, {}

  local function is_needed(id)
    local batch_id = get_batch_id(id)
    if batch_id and is_open_by_batch[batch_id] == nil then
      is_open_by_batch[batch_id] = get_batch_state(batch_id) == 'open'
    end
    return batch_id and is_open_by_batch[batch_id] or call('HEXISTS', keys.parent_reference_counts, id) == 1
  end

  local may_be_needed = call('EXISTS', keys.parent_reference_counts, keys.batch_ids) > 0
  for _, id in ipairs(call('ZRANGE', index_key, 0, examined_count - 1)) do
    if may_be_needed and is_needed(id) then
      call('ZADD', index_key, format_int(now + PRUNE_POSTPONEMENT_MICROS), id)
    else
      deleted_ids[#deleted_ids + 1] = id
    end
  end
  delete_job_data(deleted_ids)
  if #deleted_ids > 0 then call('ZREM', index_key, unpack(deleted_ids)) end
  return {#deleted_ids, examined_count}
end

local function count_scores_up_to(zset, max_score) return call('ZCOUNT', zset, '-inf', format_int(max_score)) end

-- args: a finished state, a queue, the maximum age in microseconds or "", and the maximum count or "".
-- Prunes the jobs that have no `keep` option, and returns what prune_index does.
register_operation('prune_by_retention', WRITES, function(args)
  local index_key = get_finished_index(args[2], args[3], false)
  local max_age, max_count = tonumber(args[4]), tonumber(args[5])
  local excess_count = max_age and count_scores_up_to(index_key, now - max_age) or 0
  if max_count then
    -- Postponed jobs have scores well in the future, and are not examined again yet.
    local prunable_count = count_scores_up_to(index_key, now + MICROS_PER_SECOND)
    excess_count = math.max(excess_count, math.min(call('ZCARD', index_key) - max_count, prunable_count))
  end
  return prune_index(index_key, excess_count)
end)

-- args: a finished state and a queue. Prunes the jobs whose `keep` has passed, and returns what prune_index does.
register_operation('prune_expired_jobs', WRITES, function(args)
  local index_key = get_finished_index(args[2], args[3], true)
  return prune_index(index_key, count_scores_up_to(index_key, now))
end)

local function is_batch_needed(batch_id)
  local callback_id, finished_at = unpack(call('HMGET', keys.batch .. batch_id, 'callback', 'finished_at'))
  -- A batch has the field `callback` once it is committed.
  if callback_id and (not finished_at or is_unfinished(load_job(callback_id))) then return true end
  return call('HEXISTS', keys.pending_callbacks, batch_id) == 1
    or call('HEXISTS', keys.parent_reference_counts, batch_id) == 1
end

-- args: an age in microseconds. Deletes some batches that ended, or were created and never committed, that long ago.
register_operation('prune_batches', WRITES, function(args)
  local max_score = format_int(now - args[2])
  for _, batch_id in ipairs(call('ZRANGEBYSCORE', keys.batch_ids, '-inf', max_score, 'LIMIT', 0, BATCH_SIZE / 4)) do
    if is_batch_needed(batch_id) then
      call('ZADD', keys.batch_ids, now_text, batch_id)
    else
      call('UNLINK', keys.batch .. batch_id, keys.batch_members .. batch_id)
      call('ZREM', keys.batch_ids, batch_id)
      record_parent_end(batch_id, 'batch', 'no longer exists')
    end
  end
end)

-- Deletes up to BATCH_SIZE holds that have ended and token buckets that are full. Returns how many.
register_operation('prune_limiter_times', WRITES, function()
  local expired_count = math.min(count_scores_up_to(keys.limiter_times, now), BATCH_SIZE)
  return expired_count > 0 and call('ZREMRANGEBYRANK', keys.limiter_times, 0, expired_count - 1) or 0
end)

-- args: an age in microseconds. Returns up to BATCH_SIZE ids that were pushed at least that long ago.
register_operation('list_relayed_ids', WRITES, function(args)
  return call('ZRANGEBYSCORE', keys.relayed_ids, '-inf', format_int(now - args[2]), 'LIMIT', 0, BATCH_SIZE)
end)

-- args: ids.
register_operation('delete_relayed_ids', WRITES, function(args) call('ZREM', keys.relayed_ids, unpack(args, 2)) end)
